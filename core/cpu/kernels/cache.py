"""How keys and values are kept: the only code that knows the cache's number format.

A cache is [head][tile of positions][keys, values]. A tile's keys are [element][position] and its
values [position][element], so that in both of attention's products the result lies along the lanes.
"""

from dataclasses import dataclass

from core.cpu.compiler.control import Int, Number
from core.cpu.compiler.memory import HalfPointer, Pointer
from core.cpu.compiler.vectors import Floats
from core.cpu.geometry import KEY_TILE


@dataclass(frozen=True)
class CacheTile:
    start: HalfPointer
    size: int
    """Of a head."""

    def keys(self, element: Number, position: Number) -> Floats:
        """One element of the keys from that position in the tile on."""
        return (self.start + element * KEY_TILE + position).load()

    def values(self, position: Number, element: Number) -> Floats:
        return self._value_place(position, element).load()

    def store_key(self, position: Int, element: Int, elements: Floats) -> None:
        (self.start + element * KEY_TILE + position).scatter(elements, KEY_TILE)

    def store_value(self, position: Int, element: Int, elements: Floats) -> None:
        self._value_place(position, element).store(elements)

    def key_memory(self, elements: Number) -> Pointer:
        """Where prefetching stands after that many elements."""
        return (self.start + elements).to(Pointer)

    def value_memory(self, elements: Number) -> Pointer:
        return self._value_place(0, elements).to(Pointer)

    def _value_place(self, position: Number, element: Number) -> HalfPointer:
        return self.start + (position + KEY_TILE) * self.size + element


@dataclass(frozen=True)
class CacheHead:
    cache: Pointer
    slots: Int
    head: Int
    size: int

    def tile(self, number: Int) -> CacheTile:
        """The one that holds the positions from number · KEY_TILE on."""
        slot = self.head * self.slots + number * KEY_TILE % self.slots
        return CacheTile(self.cache.to(HalfPointer) + slot * (2 * self.size), self.size)
