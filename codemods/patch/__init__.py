"""The fix loop, unified diffs and safe writes."""
