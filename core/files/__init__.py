"""Reading GGUF model files. Light enough for the window's process."""
