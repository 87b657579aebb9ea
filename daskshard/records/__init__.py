"""TFRecord files, `tf.train.Example` and serialized tensors, without TensorFlow."""
