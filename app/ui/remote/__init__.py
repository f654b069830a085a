"""Remote models in the window."""
