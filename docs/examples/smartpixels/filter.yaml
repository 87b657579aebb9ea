# The Smart Pixels benchmark's filter task, with the inputs of its `asic` track.
# Paths start at this file's folder. Run choose_files.py first.
source:
  type: parquet
  paths: 10783560/recon3D/recon3D
  partner: [recon3D, labels]
  fields: [pt, y-local]
  tensors:
    profile: {columns: [[5187, 5459]], shape: [13, 21], sparse: true, numbered: 5460}  # slice 19
  path_fields:
    file: {match: '_d(\d+)\.parquet$', numbers: true}

derive:
  - {type: lookup, key: file, table: filter_files.csv, fields: [split]}
  - type: compute
    into: pt_range
    expression: where(pt < -0.2, 0, where(pt < 0, 1, where(pt <= 0.2, 2, 3)))

filters:
  - {type: finite, fields: [profile, y-local, pt]}
  - {type: where, field: pt, none_of: [0]}  # which has no class

split:
  where:
    train: {field: split, equals: train}
    test: {field: split, equals: test}
  balance: pt_range  # of train alone

steps:
  # Each pixel becomes 2 bits, from float32 as in the benchmark. Then they are summed along x.
  - {type: cast, field: profile, dtype: float32}
  - {type: digitize, field: profile, thresholds: [400, 1600, 2400]}
  - {type: reduce, field: profile, statistic: sum, axes: [2]}
  # 6 bits: bins of 0.25 mm from -8 to 8 mm, each with its upper edge.
  - type: compute
    into: y0
    expression: minimum(maximum(ceil((`y-local` + 8) / 0.25) - 1, 0), 63)
  - {type: reshape, field: y0, shape: [1]}
  - {type: stack, fields: [profile, y0], into: X, concatenate: true}
  - {type: standardize, field: X, per_channel: true}
  # Both ranges of high momentum are class 0.
  - {type: compute, into: y, expression: pt_range % 3}
  - {type: vocabulary, field: y, classes: [0, 1, 2]}
  - {type: drop, fields: [pt, pt_range, y-local, file, split]}

shuffle: true
row_id: id
batches: {size: 1024}
