"""Finding tokens that are matched by their exact text, and keeping users' text from matching."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Half of a surrogate pair, which a clipboard or JSON can hold, has no UTF-8 form."""
    return _SURROGATE.sub("\ufffd", text)


class Literals:
    def __init__(self, ids: Mapping[str, int]) -> None:
        self._ids = ids
        lengths = defaultdict(set)
        for literal in ids:
            lengths[literal[0]].add(len(literal))
        self._lengths = {first: sorted(found, reverse=True) for first, found in lengths.items()}
        # A pattern of thousands of whole literals would be slow to compile and to run.
        self._start = re.compile("|".join({re.escape(literal[:2]) for literal in ids}) or "(?!)")

    def split(self, text: str) -> Iterator[str | int]:
        """The ids of the leftmost, longest matches, and the text between them."""
        done = position = 0
        while start := self._start.search(text, position):
            at = start.start()
            position = at + 1
            for length in self._lengths[text[at]]:
                if (literal := text[at : at + length]) in self._ids:
                    if at > done:
                        yield text[done:at]
                    yield self._ids[literal]
                    done = position = at + len(literal)
                    break
        if done < len(text):
            yield text[done:]


class Quoting:
    """Disguises one character of every marker, so that quoted text can hold none.

    The stand-ins are lone surrogates, which well-formed text never has. They pass through whatever
    a template does to a message (joining, trimming, slicing) and so mark what came from a user.
    """

    def __init__(self, markers: Iterable[str]) -> None:
        telltales = {"<", "["}
        for marker in markers:
            if telltales.isdisjoint(marker):
                symbols = (c for c in marker if not c.isalnum() and not c.isspace())
                telltales.add(next(symbols, marker[0]))
        self._stand_ins = {c: chr(0xD800 + index) for index, c in enumerate(sorted(telltales))}

    def quote(self, text: str) -> str:
        text = well_formed(text)
        for character, stand_in in self._stand_ins.items():
            text = text.replace(character, stand_in)
        return text

    def unquote(self, text: str) -> str:
        for character, stand_in in self._stand_ins.items():
            text = text.replace(stand_in, character)
        return well_formed(text)
