"""The rewrites of `assign-accumulation`."""
