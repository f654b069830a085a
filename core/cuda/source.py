"""A module: one .cu file with the constants that it is compiled for, joined into one text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from core.cuda.formats import FORMATS, tables_source
from core.weights import WeightType

_NEEDS = re.compile(r"\A// Needs: (.+)")


@cache
def _text(name: str) -> str:
    return (files("core.cuda") / "kernels" / name).read_text("utf-8")


def _with_needs(names: Iterable[str]) -> list[str]:
    """The files, each after those that its first line names. This stands in for #include."""
    ordered = []
    for name in names:
        needs = _NEEDS.match(_text(name))
        ordered += [*_with_needs(needs[1].split(", ") if needs else ()), name]
    return list(dict.fromkeys(ordered))


def _located(name: str) -> str:
    return f'#line 1 "{name}"\n{_text(name)}'


@dataclass(frozen=True)
class Module:
    file: str
    level: int
    constants: tuple[tuple[str, int], ...] = ()
    types: tuple[WeightType, ...] = ()
    """The kernel knows them as `Types`, and the first as `FirstListed`."""

    def source(self) -> str:
        decoders = _with_needs(FORMATS[kind].file for kind in self.types)
        rest = [name for name in _with_needs([self.file]) if name not in decoders]
        return "\n".join(
            [
                f"#define LEVEL {self.level}",
                _located("base.cuh"),
                tables_source(self.types),
                *map(_located, decoders),
                *self._declarations(),
                *map(_located, rest),
            ]
        )

    def _declarations(self) -> Iterable[str]:
        for name, value in self.constants:
            yield f"constexpr int {name} = {int(value)};"
        for kind in self.types:
            form, name = FORMATS[kind], kind.name
            yield f"static_assert({name}::OWN == {form.own_words});"
            yield f"static_assert({name}::SHARED == {form.shared_words});"
        if self.types:
            yield f"using Types = TypeList<{', '.join(kind.name for kind in self.types)}>;"
            yield f"using FirstListed = {self.types[0].name};"
