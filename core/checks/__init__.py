"""Proves a device's kernels against the reference and measures its speed, before trusting it."""
