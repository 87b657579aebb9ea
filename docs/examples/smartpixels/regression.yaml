# The Smart Pixels benchmark's regression task, with the inputs of its `asic` track.
# Paths start at this file's folder. Run choose_files.py first.
source:
  type: parquet
  paths: 18472791/dataset_3sExtended_16x16_50x12P5x100
  partner: [recon3D, labels]
  fields: [x-midplane, y-midplane, cotAlpha, cotBeta]
  tensors:
    # Slices 0 and 19. A column's name is 256 t + 16 y + x.
    X: {columns: [[0, 255], [4864, 5119]], shape: [2, 16, 16], sparse: true, numbered: 5120}
    # The 60 outer pixels of slice 19. The end of one row lies next to the start of the next.
    border:
      columns: [
        [4864, 4880], [4895, 4896], [4911, 4912], [4927, 4928], [4943, 4944],
        [4959, 4960], [4975, 4976], [4991, 4992], [5007, 5008], [5023, 5024],
        [5039, 5040], [5055, 5056], [5071, 5072], [5087, 5088], [5103, 5119],
      ]
  path_fields:
    file: {match: '_d(\d+)\.parquet$', numbers: true}

derive:
  - {type: lookup, key: file, table: regression_files.csv, fields: [split]}
  # The benchmark reads pixels as float32, which decides the sums that are close to 50.
  - {type: cast, field: border, dtype: float32}
  - {type: reduce, field: border, statistic: sum}

filters:
  - {type: finite, fields: [X]}  # which holds the border, whose sum would pass over a NaN
  - {type: finite, fields: [x-midplane, y-midplane, cotAlpha, cotBeta]}
  - {type: where, field: border, below: 50}

split:
  where:
    train: {field: split, equals: train}
    val: {field: split, equals: val}

steps:
  # The thresholds are yours to choose. The benchmark's own training starts from these.
  - {type: cast, field: X, dtype: float32}
  - {type: digitize, field: X, thresholds: [248, 668, 1663]}
  - {type: transpose, field: X, axes: [0, 2, 3, 1]}
  - {type: stack, fields: [x-midplane, y-midplane, cotAlpha, cotBeta], into: y}
  - {type: scale_by_percentile, field: y, percentile: 99}
  - {type: cast, field: y, dtype: float32}
  - {type: drop, fields: [border, file, split]}

shuffle: true
row_id: id
batches: {size: 1024}
