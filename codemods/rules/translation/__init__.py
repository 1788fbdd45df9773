"""NumPy code on a gradient path, written again with TensorFlow ops."""
