"""The block shape and the grid of kernels/short_product.cu."""

from core.backend import SHORT_STEP, round_up
from core.cuda.cards import KIB
from core.cuda.formats import TILE, ceil_div, chunks
from core.cuda.launch import NULL, Launch
from core.cuda.recording.products import MOST_LINEARS, Product

_WARPS = 16
_SHARES_PER_MULTIPROCESSOR = 2
_MOST_SHARE_TILES = 16
_BYTE_CHUNK_BYTES, _FLOAT_CHUNK_BYTES = 8 * 48, 8 * 144
# Loads wait in what shared memory leaves of the L1 cache, so more than this slows them.
_MOST_SHARED_BYTES = 128 * KIB


def _share_tiles(product: Product) -> int:
    """Fills the card evenly. It sets the order of the sums, so it ignores the step's size."""
    places = _SHARES_PER_MULTIPROCESSOR * product.target.card.multiprocessors
    places, total = max(places // product.used, MOST_LINEARS), product.blocks(1)
    places *= ceil_div(total, places * _MOST_SHARE_TILES)
    tiles = ceil_div(total, places)
    while product.blocks(tiles) > places:
        tiles += 1
    return tiles


def short_launches(product: Product) -> list[Launch]:
    routing, share_tiles = product.routing, _share_tiles(product)
    experts = routing.experts if routing else 1
    most_tokens = 1 if routing or product.tokens == 1 else SHORT_STEP
    # Several tokens, or float weights, need so many registers that one block does the work of two.
    lean = most_tokens == 1 and all(product.quantized)
    crowded = product.blocks(share_tiles) * product.used > product.target.card.multiprocessors
    shares = 2 if crowded and not lean else 1

    count = min(product.tokens, most_tokens)
    input_chunks = count * chunks(product.columns)
    sums_bytes = 4 * shares * (share_tiles + _WARPS) * count * TILE + round_up(4 * input_chunks, 16)
    forms = {_BYTE_CHUNK_BYTES if each else _FLOAT_CHUNK_BYTES for each in product.quantized}
    shared_bytes = sums_bytes + input_chunks * sum(forms)
    declared_bytes = KIB + 4 * (experts + product.used)
    room = min(product.target.tier.shared_bytes, _MOST_SHARED_BYTES) - declared_bytes
    converted = shared_bytes > room

    module = product.module(
        "short_product.cu",
        TOKENS=most_tokens,
        WARPS=_WARPS,
        BLOCKS=_SHARES_PER_MULTIPROCESSOR if lean else 1,
        SHARES=shares,
        CONVERTED=converted,
        ANY_QUANTIZED=any(product.quantized),
        EXPERTS=experts,
        USED=product.used,
    )
    tiles, scores = shares * share_tiles, routing.scores if routing else NULL
    launch = Launch(
        module,
        "short_product",
        (ceil_div(product.out_rows, most_tokens), product.blocks(tiles)),
        32 * _WARPS,
        (*product.arguments(tiles), scores, product.tokens, share_tiles),
        sums_bytes if converted else shared_bytes,
    )
    return [product.conversion("convert_to_bytes", 1), launch] if converted else [launch]
