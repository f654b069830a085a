"""The block shape and the grid of kernels/short_product.cu."""

from core.backend import SHORT_STEP, round_up
from core.cuda.formats import TILE, ceil_div, chunks
from core.cuda.launch import NULL, Launch
from core.cuda.recording.products import MOST_LINEARS, Product

_WARPS = 16
_SHARES_PER_MULTIPROCESSOR = 2
_MOST_SHARE_TILES = 16
_BRIEF_RUN = 4
_BYTE_CHUNK_BYTES, _FLOAT_CHUNK_BYTES = 8 * 48, 8 * 144


def _share_tiles(product: Product) -> int:
    """Fills the card evenly. It sets the order of the sums, so it ignores the step's size."""
    places, total = product.target.card.multiprocessors, product.blocks(1)
    units = total * product.used * chunks(product.columns)
    # Small experts are done so soon that it pays to leave room for the next kernel to start.
    is_brief = product.routing and units <= _BRIEF_RUN * _WARPS * places
    if not (is_brief and product.target.tier.overlaps):
        places *= _SHARES_PER_MULTIPROCESSOR
    places = max(places // product.used, MOST_LINEARS)
    places *= ceil_div(total, places * _MOST_SHARE_TILES)
    tiles = ceil_div(total, places)
    while product.blocks(tiles) > places:
        tiles += 1
    return tiles


def short_launches(product: Product) -> list[Launch]:
    routing, share_tiles = product.routing, _share_tiles(product)
    most_tokens = 1 if routing or product.tokens == 1 else SHORT_STEP
    count = min(product.tokens, most_tokens)
    share_bytes = 4 * (share_tiles + _WARPS) * count * TILE
    # Several tokens, or float weights, need so many registers that one block does the work of two.
    lean = most_tokens == 1 and all(product.quantized)
    crowded = product.blocks(share_tiles) * product.used > product.target.card.multiprocessors
    shares = 2 if crowded and not lean and 2 * share_bytes <= product.shared_room else 1

    input_chunks = count * chunks(product.columns)
    forms = {_BYTE_CHUNK_BYTES if each else _FLOAT_CHUNK_BYTES for each in product.quantized}
    input_bytes = round_up(4 * input_chunks, 16) + input_chunks * sum(forms)
    converted = shares * share_bytes + input_bytes > product.shared_room

    module = product.module(
        "short_product.cu",
        TOKENS=most_tokens,
        WARPS=_WARPS,
        BLOCKS=_SHARES_PER_MULTIPROCESSOR if lean else 1,
        SHARES=shares,
        CONVERTED=converted,
        ANY_QUANTIZED=any(product.quantized),
        EXPERTS=routing.experts if routing else 1,
        USED=product.used,
    )
    tiles, scores = shares * share_tiles, routing.scores if routing else NULL
    launch = Launch(
        module,
        "short_product",
        (ceil_div(product.out_rows, most_tokens), product.blocks(tiles)),
        32 * _WARPS,
        (*product.arguments(tiles), scores, product.tokens, share_tiles),
        shares * share_bytes + (0 if converted else input_bytes),
    )
    return [product.conversion("convert_to_bytes", 1), launch] if converted else [launch]
