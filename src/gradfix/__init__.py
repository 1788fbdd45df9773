"""Find where a TensorFlow program loses a gradient, repair it, and prove the repair."""

__version__ = "0.1.0"
