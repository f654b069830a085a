"""Chat files: Ingle's own, and a module for each other app's."""
