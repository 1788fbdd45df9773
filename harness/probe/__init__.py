"""Runs inside the user's interpreter: standard library and TensorFlow only."""
