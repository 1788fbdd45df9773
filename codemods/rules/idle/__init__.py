"""The rewrites of `none-gradient`."""
