"""Turns ops into kernel launches. Needs no card."""
