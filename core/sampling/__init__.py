"""Chooses the next token from logits. The one sampler chain, on the host."""
