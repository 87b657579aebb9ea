"""What a dataset is on disk: its manifest, and TFRecord shards, without TensorFlow.

From the outside in: `manifest` lists the shards, a `shard` is a row of `frames`, and each frame
holds one `example`. `layout` says which features an Example has, and `batch_records` and
`row_records` turn rows into them and back.
"""
