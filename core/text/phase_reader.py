"""Tells reasoning from answer in text as it streams."""

from core.protocol import Text
from core.text.reasoning import Phase

_LONGEST_FALSE_START = len("<th")


class PhaseReader:
    """Tags are found in the text, so they may come whole or be split across pieces.

    Reasoning can open only at the start of a reply: an answer that mentions <think> stays whole.
    """

    def __init__(self, phase: Phase, *, after_tag: bool = False, adds_space: bool = False) -> None:
        self.phase = phase
        self.after_tag = after_tag
        """Nothing but white space, which is dropped, has followed the last tag."""
        self.pending = ""
        """Held back, as it may become a tag."""
        self._adds_space = adds_space

    def feed_text(self, text: str) -> list[Text]:
        self.pending += text
        if self.phase.kind == "start" and not self._leave_start():
            return []
        pieces = []
        while found := self._first_tag():
            position, tag = found
            pieces += self._emit(position)
            self._take(tag)
        return pieces + self._emit(len(self.pending) - self._possible_tag_length())

    def finish(self) -> list[Text]:
        """What was held back in case it became a tag, unless it is surely a tag cut short."""
        if self.phase.kind == "reasoning" or len(self.pending.strip()) > _LONGEST_FALSE_START:
            return []
        if self.phase.kind == "start":
            self._begin_plain_answer()
        return self._emit(len(self.pending))

    def _leave_start(self) -> bool:
        text = self.pending.lstrip()
        for tag in self.phase.exits:
            if text.startswith(tag):
                self.pending = text
                self._take(tag)
                return True
        if any(tag.startswith(text) for tag in self.phase.exits):
            return False
        self._begin_plain_answer()
        return True

    def _begin_plain_answer(self) -> None:
        self.phase = Phase("answer")
        if self._adds_space:
            self.pending = self.pending.removeprefix(" ")

    def _take(self, tag: str) -> None:
        self.pending = self.pending.removeprefix(tag)
        self.phase = self.phase.exits[tag]
        self.after_tag = True

    def _first_tag(self) -> tuple[int, str] | None:
        found = [(self.pending.find(tag), tag) for tag in self.phase.exits if tag in self.pending]
        return min(found, default=None)

    def _possible_tag_length(self) -> int:
        lengths = (
            length
            for tag in self.phase.exits
            for length in range(1, min(len(tag), len(self.pending) + 1))
            if self.pending.endswith(tag[:length])
        )
        return max(lengths, default=0)

    def _emit(self, length: int) -> list[Text]:
        text, self.pending = self.pending[:length], self.pending[length:]
        if self.after_tag:
            text = text.lstrip()
        if not text or self.phase.kind == "hidden":
            return []
        self.after_tag = False
        return [Text(text, reasoning=self.phase.kind == "reasoning")]
