"""Source in, findings and edits out. Never imports TensorFlow and never prints."""
