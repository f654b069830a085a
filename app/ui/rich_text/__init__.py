"""Shows Markdown as it streams. Nothing here goes through HTML."""
