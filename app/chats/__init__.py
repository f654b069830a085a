"""Chats: their records, their store, and the writing of replies."""
