"""Runs a program under the probe and judges the result."""
