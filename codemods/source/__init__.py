"""Files, encodings, notebooks, positions and settings."""
