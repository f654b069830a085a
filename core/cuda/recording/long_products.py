"""The block shape and the grid of kernels/long_product.cu."""

from core.backend import SHORT_STEP
from core.cuda.formats import BAND, ceil_div
from core.cuda.launch import Launch
from core.cuda.recording.products import NO_PAIR_LISTS, Product
from core.cuda.sizes import BATCH_SIZES, expert_batch_size

_WARPS = 8
_STAGE_ROW_BYTES = 256
# Decoding a tile takes about as long as multiplying it by this many tokens.
_DECODING_COST = 48


def is_long(product: Product) -> bool:
    """Without tensor cores, only the short kernel multiplies unquantized weights."""
    supported = product.target.tier.has_tensor_cores or all(product.quantized)
    return product.tokens > SHORT_STEP and supported


def batch_size(product: Product) -> int:
    """How many tokens or pairs a block takes."""
    tier, card = product.target.tier, product.target.card
    sizes = BATCH_SIZES[: 3 if tier.level >= 80 else 2] if tier.has_tensor_cores else (16, 32)
    if product.routing:
        return min(expert_batch_size(product.out_rows, product.routing.experts), sizes[-1])

    def cost(size: int) -> int:
        blocks = ceil_div(product.tokens, size) * product.blocks(_WARPS)
        return ceil_div(blocks, card.multiprocessors) * (size + _DECODING_COST)

    return min(sizes, key=cost)


def long_launches(product: Product) -> list[Launch]:
    tier, routing, size = product.target.tier, product.routing, batch_size(product)
    multiprocessors = product.target.card.multiprocessors
    batches = ceil_div(product.out_rows, size)
    if routing:
        batches = min(product.out_rows, batches + routing.experts)
    warps = _WARPS // 2 if 2 * batches * product.blocks(_WARPS) <= multiprocessors else _WARPS

    stages = 5 if tier.level == 90 else 3 if tier.level == 80 and size < BATCH_SIZES[-1] else 2
    result_row_bytes = 8 * (warps * BAND + 2)
    shared_bytes = size * max(stages * _STAGE_ROW_BYTES, result_row_bytes)
    if tier.overlaps and batches * product.blocks(warps) <= multiprocessors:
        # Blocks that start early would pair up on the first free multiprocessors.
        shared_bytes = max(shared_bytes, tier.shared_bytes * 9 // 16)
    small = size <= (64 if tier.has_tensor_cores else 16)

    lists = routing.lists if routing else NO_PAIR_LISTS
    conversion = "convert_to_halves" if tier.has_tensor_cores else "convert_to_bytes"
    module = product.module(
        "long_product.cu", TOKENS=size, WARPS=warps, BLOCKS=2 if small else 1, STAGES=stages
    )
    arguments = (*product.arguments(warps), lists, product.tokens)
    grid = (batches, product.blocks(warps))
    return [
        product.conversion(conversion, size, lists),
        Launch(module, "long_product", grid, 32 * warps, arguments, shared_bytes),
    ]
