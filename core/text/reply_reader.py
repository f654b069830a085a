"""Turning sampled tokens into streamed pieces of reasoning and answer."""

from core.protocol import Text
from core.text.phase_reader import PhaseReader
from core.text.reasoning import Phase
from core.text.tokenizer import StreamDecoder, Tokenizer


class ReplyReader(PhaseReader):
    def __init__(
        self,
        tokenizer: Tokenizer,
        phase: Phase,
        tag_tokens: frozenset[int] = frozenset(),
        *,
        after_tag: bool = False,
    ) -> None:
        super().__init__(phase, after_tag=after_tag, adds_space=tokenizer.adds_space)
        self._decoder = StreamDecoder(tokenizer, shown_controls=tag_tokens)

    def feed(self, token_id: int) -> list[Text]:
        return self.feed_text(self._decoder.feed(token_id))


def raw_reader(tokenizer: Tokenizer, shown_controls: frozenset[int] = frozenset()) -> ReplyReader:
    """For a raw prompt, whose continuation is all answer."""
    return ReplyReader(tokenizer, Phase("answer"), shown_controls)
