"""Searching Hugging Face, and downloading from it."""
