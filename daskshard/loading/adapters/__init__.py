"""A loader's batches for Keras, tf.data and PyTorch."""
