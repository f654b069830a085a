"""Icons, themes and the list of starter models."""
