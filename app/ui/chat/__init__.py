"""The conversation and the box in which the user writes."""
