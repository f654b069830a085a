"""Deals the units of each block out to devices, as near to their shares as whole units allow."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from core.backend import Device
from core.ops import KeyValueCache
from core.placement.blocks import Block, Cut
from core.placement.schedule import Task

_Parts = dict[Device, tuple[Cut, KeyValueCache | None]]


class RowSplit:
    """What rounding takes from a device in one block, it gets back in the following ones."""

    def __init__(self, shares: Mapping[Device, float], blocks: Iterable[Block]) -> None:
        total = sum(shares.values())
        self._shares = {device: share / total for device, share in shares.items() if share}
        # Attention has an account of its own, so that context memory follows the shares too.
        self._owed = {has_cache: [0.0] * len(self._shares) for has_cache in (False, True)}
        # Blocks that share a cache are cut alike, so the coarsest of them decides.
        self._cache_units: dict[KeyValueCache, int] = {}
        for block in blocks:
            if cache := block.cache:
                self._cache_units[cache] = math.gcd(self._cache_units.get(cache, 0), block.units)
        self._cache_parts: dict[KeyValueCache, _Parts] = {}

    def _deal(self, block: Block) -> _Parts:
        cache, owed = block.cache, self._owed[bool(block.cache)]
        units = self._cache_units[cache] if cache else block.units
        counts = [0] * len(owed)
        for index, share in enumerate(self._shares.values()):
            owed[index] += share * block.stored_bytes
        for _ in range(units):
            neediest = owed.index(max(owed))
            counts[neediest] += 1
            owed[neediest] -= block.stored_bytes / units
        parts: _Parts = {}
        start = 0
        for device, count in zip(self._shares, counts, strict=True):
            if count:
                cut = Cut(start, start + count, units)
                parts[device] = cut, cache and replace(cache, heads=cut.of(cache.heads))
            start += count
        return parts

    def task(self, block: Block) -> Task:
        if not block.cache:
            parts = self._deal(block)
        elif block.cache in self._cache_parts:
            parts = self._cache_parts[block.cache]
        else:
            parts = self._cache_parts[block.cache] = self._deal(block)
        if len(parts) == 1:
            return Task(dict.fromkeys(parts, block.members))
        return Task({device: block.part(*part) for device, part in parts.items()}, block.result)
