"""Between a plan and the offload dialog's sliders and sentences."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from msgspec.structs import replace

from app.wording import memory_in_words, speed_in_words
from core.options import LoadOptions
from core.protocol import Loaded

if TYPE_CHECKING:
    from core.overview import Overview

PLACEMENT_FIELDS = {
    *("devices", "gpu_layers", "tensor_split", "split_mode", "cpu_experts"),
    *("context", "key_type", "value_type"),
}
"""The `LoadOptions` that the dialog sets."""
_LEAST_CONTEXT = 1024

Counts = dict[str, int]
"""How many layers each card has, by its address."""


def is_card(name: str) -> bool:
    return name.startswith("cuda")


def placement_in_words(loaded: Loaded) -> str:
    on_cards = sum(share.layers for share in loaded.shares if is_card(share.name))
    on_cpu = sum(share.layers for share in loaded.shares if not is_card(share.name))
    if not (on_cards and on_cpu):
        return "GPU" if on_cards else "CPU"
    percent = min(99, max(1, round(100 * on_cards / (on_cards + on_cpu))))
    return f"GPU {percent}% · CPU {100 - percent}%"


def layer_counts(overview: Overview) -> Counts:
    counts = {use.address: 0 for use in overview.devices if is_card(use.name)}
    plan = overview.explicit
    if plan.devices and plan.tensor_split:
        # Rounding the running total keeps the sum, which rounding each share would not.
        edges = map(round, accumulate(map(float, plan.tensor_split.split(",")), initial=0.0))
        for address, (start, end) in zip(plan.devices.split(","), pairwise(edges), strict=True):
            if address in counts:
                counts[address] += end - start
    return counts


def dragged(counts: Counts, address: str, layers: int, depth: int) -> Counts:
    """A card gains layers from the CPU first, and then from whichever other card has most."""
    counts = counts | {address: min(layers, depth)}
    while sum(counts.values()) > depth:
        counts[max((other for other in counts if other != address), key=counts.__getitem__)] -= 1
    return counts


def with_counts(options: LoadOptions, counts: Counts) -> LoadOptions:
    used = {address: count for address, count in counts.items() if count}
    return replace(
        options,
        devices=",".join(used) or None,
        tensor_split=",".join(map(str, used.values())) or None,
        gpu_layers=sum(used.values()),
    )


def without_placement(options: LoadOptions) -> LoadOptions:
    return replace(options, **{name: getattr(LoadOptions(), name) for name in PLACEMENT_FIELDS})


def context_stops(trained: int, present: int) -> list[int]:
    """Powers of two and the sizes halfway between them, up to what the model was trained for."""
    sizes = (_LEAST_CONTEXT * halves // 2 << power for power in range(14) for halves in (2, 3))
    return sorted({size for size in sizes if size < trained} | {trained, present})


def verdict(overview: Overview) -> str:
    if not overview.fits:
        overs = [
            f"{use.label if is_card(use.name) else 'RAM'} is {memory_in_words(use.excess)} over"
            for use in overview.devices
            if use.excess
        ]
        return f"Does not fit: {'; '.join(overs)}."
    speed = speed_in_words(overview.tokens_per_second)
    estimate = f"about {speed}" if overview.measured else f"perhaps {speed} (not measured yet)"
    check = "self-check passed" if overview.checked else "self-check runs on loading"
    return f"Fits · {estimate} · {check}"
