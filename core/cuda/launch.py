"""One call of a kernel, as plain data."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from core.cuda.source import Module


@dataclass(frozen=True)
class Address:
    """Of memory on the card."""

    value: int

    def __add__(self, offset: int) -> "Address":
        return Address(self.value + offset)


NULL = Address(0)

Argument = Address | int | float | tuple["Argument", ...]
"""A pointer, an int, a float, or a struct of those that holds at least one pointer."""


def _fields(argument: Argument) -> Iterator[tuple[str, float | None]]:
    if isinstance(argument, tuple):
        alignment = ("0P", None)
        yield alignment
        for member in argument:
            yield from _fields(member)
        yield alignment
    elif isinstance(argument, Address):
        yield "P", argument.value
    else:
        yield "f" if isinstance(argument, float) else "i", argument


def pack_argument(argument: Argument) -> bytes:
    codes, values = zip(*_fields(argument), strict=True)
    return struct.pack("".join(codes), *(value for value in values if value is not None))


@dataclass(frozen=True)
class Launch:
    module: Module
    kernel: str
    grid: tuple[int, ...]
    threads: int
    arguments: tuple[Argument, ...]
    shared_bytes: int = 0
