"""The API server in the window."""
