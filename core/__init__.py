"""The engine: model files, text, model families, placement and generation."""
