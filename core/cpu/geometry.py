"""How the kernels' own buffers are arranged. It is the same on every tier, and free of Numba."""

GROUP = 32
"""Columns that are decoded together, and share an activation scale."""
SPAN = 256
"""Columns whose packed activations lie together, token after token."""

CHUNK_ROWS = 64
"""The most matrix rows in a chunk of a product."""
CHUNK_TOKENS = 512
EXPERT_TOKENS = 128
"""The most tokens in one batch of an expert, so that a popular one is shared among threads."""
TILE_OVERHANG = 8
"""A register tile may run this many tokens, or query rows, past the last."""

# A packed group of activations: 32 int8 codes, then these float32s.
SCALE_AT, SUM_AT, HALF_SUMS_AT = 32, 36, 40
PACKED_GROUP_BYTES = 48
FLOAT_GROUP_BYTES = 4 * GROUP

KEY_TILE = 64
"""Positions that attention takes at once."""
MOST_SPLITS = 16
QUERY_BLOCK = 24
"""Tokens in a chunk of attention."""
SPLIT_TOKENS = 256
"""A step's tokens times its splits stay within this, unless there is one split."""
HEAD_MARGIN = 32
"""Floats after a partial result: its sum of weights by lane, then its highest score."""

SUMS_BYTES = 4 * CHUNK_ROWS * (CHUNK_TOKENS + TILE_OVERHANG)
PANEL_BYTES = 4 * CHUNK_ROWS * SPAN
SCRATCH_BYTES = 2 * SUMS_BYTES + PANEL_BYTES
"""Of each thread. A product needs the most."""


def packed_group_bytes(floating: bool) -> int:
    return FLOAT_GROUP_BYTES if floating else PACKED_GROUP_BYTES


def packed_span_bytes(floating: bool) -> int:
    """Of one token."""
    return SPAN // GROUP * packed_group_bytes(floating)
