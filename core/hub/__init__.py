"""Asking Hugging Face, or a mirror of it, for listings and files."""
