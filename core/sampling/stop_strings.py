"""Ends an answer at any of the user's stop strings, which are themselves never shown."""

from collections.abc import Iterable, Iterator

from core.protocol import Text


class StopStrings:
    def __init__(self, strings: Iterable[str]) -> None:
        self._strings = [string for string in strings if string]
        self._held = ""
        self.met = ""
        """The one that was found."""

    def passed(self, pieces: Iterable[Text]) -> Iterator[Text]:
        """Text that may be the start of a stop string is held back until that is known."""
        for piece in pieces:
            if self.met:
                return
            if piece.reasoning or not self._strings:
                yield from self.rest()
                yield piece
            elif text := self._release(self._held + piece.text):
                yield Text(text)

    def rest(self) -> Iterator[Text]:
        text, self._held = self._held, ""
        if text:
            yield Text(text)

    def _release(self, text: str) -> str:
        if found := [(at, string) for string in self._strings if (at := text.find(string)) >= 0]:
            (end, self.met), self._held = min(found), ""
            return text[:end]
        may_begin = (
            at
            for at in range(len(text))
            if any(string.startswith(text[at:]) for string in self._strings)
        )
        end = next(may_begin, len(text))
        self._held = text[end:]
        return text[:end]
