"""The models among a repository's files."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from app.hub.names import GGUF_PATH, local_path, printable
from app.wording import size_in_words
from core.errors import IngleError
from core.hub.records import RemoteFile

_TYPE = re.compile(
    r"(?<![a-z0-9])(?:UD-)?"
    r"(?:[IT]?Q[0-9](?:_[a-z0-9]{1,3})*|BF16|FP?16|FP?32|MXFP4(?:_MOE)?|NVFP4)(?![a-z0-9])",
    re.IGNORECASE,
)
# Names are only a first sieve: the header has the last word on what a file is.
_COMPANION = re.compile(r"mmproj|projector|(?:^|/)(?:mtp|eagle3|dflash|dspark)-[^/]*\Z", re.I)
_USUAL_TYPES = (
    *("Q4_K_M", "Q4_K_XL", "Q4_K_S", "Q4_K", "MXFP4", "MXFP4_MOE", "IQ4_XS", "IQ4_NL", "Q4_0"),
    *("Q5_K_M", "Q6_K", "Q8_0"),
)


@dataclass(frozen=True)
class Offer:
    """One model: a file, or all of its parts in order."""

    name: str
    type: str
    """As the file's name has it; empty if it has none."""
    parts: tuple[RemoteFile, ...]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def files(self) -> dict[Path, RemoteFile]:
        return {local_path(part.repository, part.path): part for part in self.parts}

    @property
    def path(self) -> Path:
        return next(iter(self.files))

    @property
    def is_here(self) -> bool:
        return all(
            path.is_file() and path.stat().st_size == part.size for path, part in self.files.items()
        )

    @property
    def facts(self) -> str:
        parts = f"{len(self.parts)} parts" if len(self.parts) > 1 else ""
        return " · ".join(filter(None, (self.type, size_in_words(self.size), parts)))


def offers_among(files: Iterable[RemoteFile]) -> list[Offer]:
    """The smallest first. Projectors and the like are left out, as are sets that lack a part."""
    sets: dict[tuple[str, int], dict[int, RemoteFile]] = defaultdict(dict)
    for file in files:
        if parsed := GGUF_PATH.fullmatch(file.path):
            sets[parsed["stem"], int(parsed["parts"] or 1)][int(parsed["part"] or 1)] = file
    offers = []
    for (stem, count), parts in sets.items():
        kind = ["", *_TYPE.findall(stem)][-1].upper()
        # A model made with an importance matrix often says so too, beside its type.
        is_companion = _COMPANION.search(stem) or ("imatrix" in stem.lower() and not kind)
        numbers = range(1, count + 1)
        if sorted(parts) == list(numbers) and not is_companion:
            offers.append(Offer(printable(stem), kind, tuple(parts[n] for n in numbers)))
    return sorted(offers, key=lambda offer: (offer.size, offer.name))


def usual(offers: list[Offer]) -> Offer:
    """About four bits a weight, which costs little in quality; failing that, the smallest."""

    def rank(offer: Offer) -> tuple[int, int]:
        kind = offer.type.removeprefix("UD-")
        # Variants of a model have longer names than the model itself.
        known = kind in _USUAL_TYPES
        return (_USUAL_TYPES.index(kind), len(offer.name)) if known else (len(_USUAL_TYPES), 0)

    return min(offers, key=rank)


def choose(offers: list[Offer], repository: str, wanted: str) -> Offer:
    """`wanted` is a file's name or a type, or empty for the usual one."""
    if not offers:
        raise IngleError(f"{repository} has no GGUF model. Look for a repository named …-GGUF.")
    if not wanted:
        return usual(offers)
    found = (
        [each for each in offers if wanted in (each.name, *(part.path for part in each.parts))]
        or [each for each in offers if each.type == wanted.upper()]
        or [each for each in offers if each.type == f"UD-{wanted.upper()}"]
    )
    if len(found) == 1:
        return found[0]
    if found:
        names = ", ".join(each.name for each in found)
        raise IngleError(f"{repository} has several of that type. Name one of them: {names}.")
    choices = ", ".join(dict.fromkeys(each.type or each.name for each in offers))
    raise IngleError(f"{repository} has no {printable(wanted)}. It has {choices}.")
