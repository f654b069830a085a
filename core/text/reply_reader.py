"""Turning sampled tokens into streamed pieces of reasoning and answer."""

from core.protocol import Text
from core.text.reasoning import Phase
from core.text.tokenizer import StreamDecoder, Tokenizer

_LONGEST_FALSE_START = len("<th")


class ReplyReader:
    """Tags are found in the text, so they may be single tokens or be split across several.

    Reasoning can open only at the start of a reply: an answer that mentions <think> stays whole.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        phase: Phase,
        tag_tokens: frozenset[int] = frozenset(),
        *,
        after_tag: bool = False,
    ) -> None:
        self._decoder = StreamDecoder(tokenizer, shown_controls=tag_tokens)
        self._adds_space = tokenizer.adds_space
        self._phase = phase
        self._after_tag = after_tag
        self._pending = ""

    def feed(self, token_id: int) -> list[Text]:
        self._pending += self._decoder.feed(token_id)
        if self._phase.kind == "start" and not self._leave_start():
            return []
        pieces = []
        while found := self._first_tag():
            position, tag = found
            pieces += self._emit(position)
            self._take(tag)
        return pieces + self._emit(len(self._pending) - self._possible_tag_length())

    def finish(self) -> list[Text]:
        """What was held back in case it became a tag, unless it is surely a tag cut short."""
        if self._phase.kind == "reasoning" or len(self._pending.strip()) > _LONGEST_FALSE_START:
            return []
        if self._phase.kind == "start":
            self._begin_plain_answer()
        return self._emit(len(self._pending))

    def _leave_start(self) -> bool:
        text = self._pending.lstrip()
        for tag in self._phase.exits:
            if text.startswith(tag):
                self._pending = text
                self._take(tag)
                return True
        if any(tag.startswith(text) for tag in self._phase.exits):
            return False
        self._begin_plain_answer()
        return True

    def _begin_plain_answer(self) -> None:
        self._phase = Phase("answer")
        if self._adds_space:
            self._pending = self._pending.removeprefix(" ")

    def _take(self, tag: str) -> None:
        self._pending = self._pending.removeprefix(tag)
        self._phase = self._phase.exits[tag]
        self._after_tag = True

    def _first_tag(self) -> tuple[int, str] | None:
        found = [
            (self._pending.find(tag), tag) for tag in self._phase.exits if tag in self._pending
        ]
        return min(found, default=None)

    def _possible_tag_length(self) -> int:
        lengths = (
            length
            for tag in self._phase.exits
            for length in range(1, min(len(tag), len(self._pending) + 1))
            if self._pending.endswith(tag[:length])
        )
        return max(lengths, default=0)

    def _emit(self, length: int) -> list[Text]:
        text, self._pending = self._pending[:length], self._pending[length:]
        if self._after_tag:
            text = text.lstrip()
        if not text or self._phase.kind == "hidden":
            return []
        self._after_tag = False
        return [Text(text, reasoning=self._phase.kind == "reasoning")]


def raw_reader(tokenizer: Tokenizer) -> ReplyReader:
    """For a raw prompt, whose continuation is all answer."""
    return ReplyReader(tokenizer, Phase("answer"))
