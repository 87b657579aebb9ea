"""What a dataset is on disk: its manifest, and TFRecord shards, without TensorFlow."""
