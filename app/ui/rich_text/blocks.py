"""Formatted text as a flat list of values, so that two states of a reply are quick to compare."""

from typing import Literal

from msgspec import Struct


class Run(Struct, frozen=True):
    text: str
    bold: bool = False
    italic: bool = False
    struck: bool = False
    code: bool = False
    color: str = ""
    link: str = ""
    formula: str = ""
    """TeX to draw in place of `text`, which keeps the source with its delimiters."""


Runs = tuple[Run, ...]


class Table(Struct, frozen=True):
    rows: tuple[tuple[Runs, ...], ...]
    alignments: tuple[str, ...]


class Block(Struct, frozen=True):
    """A paragraph. A code block is a `code_head` and then a `code` for each line."""

    kind: Literal["text", "heading", "formula", "rule", "table", "code_head", "code"]
    runs: Runs = ()
    level: int = 0
    """Of a heading."""
    language: str = ""
    table: Table | None = None
    lists: int = 0
    """How many lists it is inside."""
    quotes: int = 0
    marker: int | Literal["bullet"] | None = None
    """For the first block of a list item."""
