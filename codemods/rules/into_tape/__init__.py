"""The rewrites of `outside-tape`: for work before the block, after it, and before `minimize`."""
