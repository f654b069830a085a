"""The one SQLite file that holds chats and settings, and its backups."""
