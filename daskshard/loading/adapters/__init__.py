"""A loader's batches for Keras, tf.data and PyTorch: one module for each, over `base`."""
