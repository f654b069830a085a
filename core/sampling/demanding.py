"""The sampler for other programs, which may want a grammar obeyed and each token's chance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from core.backend import Drawing
from core.errors import RequestError
from core.options import Sampling
from core.protocol import Chosen, Demands
from core.sampling.candidates import Candidates
from core.sampling.chain import Sampler
from core.sampling.filters import top_k
from core.text.phase_reader import PhaseReader
from core.text.tokenizer import Tokenizer
from core.weights import Floats

if TYPE_CHECKING:
    from core.sampling.guides import Guide


class _WatchingSampler(Sampler):
    """Sees every token's logits, so none is drawn on a GPU."""

    def __init__(
        self,
        settings: Sampling,
        tokenizer: Tokenizer,
        prompt: Sequence[int],
        reader: PhaseReader,
        guide: Guide | None,
        alternatives: int | None,
    ) -> None:
        super().__init__(settings, tokenizer, prompt)
        self._tokenizer, self._reader = tokenizer, reader
        self._guide, self._alternatives = guide, alternatives
        self._untold: list[Chosen] = []

    @property
    def drawing(self) -> Drawing | None:
        return None

    def _restrict(self, logits: Floats) -> None:
        if self._guide:
            np.putmask(logits, ~self._guide.allowed(), -np.inf)

    def pick(self, logits: Floats) -> int:
        token = super().pick(logits if self._alternatives is None else logits.copy())
        if self._guide:
            self._guide.accept(token)
        if self._alternatives is not None:
            self._untold.append(self._chosen(token, logits, self._alternatives))
        return token

    def _chosen(self, token: int, logits: Floats, count: int) -> Chosen:
        def spelling(token: int) -> bytes:
            return self._tokenizer.token_bytes(token, show_control=True)

        gaps = logits - logits.max()
        log_chances = gaps - np.log(np.exp(gaps).sum())
        best = top_k(Candidates(log_chances), max(count, 1))
        ranked = [best.token_at(place) for place in np.argsort(-best.logits, stable=True)[:count]]
        others = [(spelling(other), float(log_chances[other])) for other in ranked]
        return Chosen(spelling(token), float(log_chances[token]), others)

    def news(self) -> Sequence[Chosen]:
        """Only the answer's tokens are told of. At the start it is not yet known which they are."""
        if self._reader.phase.kind == "start":
            return ()
        untold, self._untold = self._untold, []
        return untold if self._reader.phase.kind == "answer" and not self._reader.after_tag else ()


def sampler_for(
    demands: Demands,
    settings: Sampling,
    tokenizer: Tokenizer,
    prompt: Sequence[int],
    reader: PhaseReader,
) -> Sampler:
    """`reader` must be fed each token before the next is picked."""
    if demands.ending == "banned":
        ends = (f"#{token}" for token in tokenizer.end_ids)
        settings = replace(settings, banned=(*settings.banned, *ends))
    guide = None
    if demands.schema is not None or demands.banned_phrases:
        from core.sampling.guides import guide_for  # llguidance loads only where it is needed.

        guide = guide_for(demands, tokenizer, reader)
    if guide or demands.alternatives is not None:
        sampler: Sampler = _WatchingSampler(
            settings, tokenizer, prompt, reader, guide, demands.alternatives
        )
    else:
        sampler = Sampler(settings, tokenizer, prompt)
    if sampler.unknown_names:
        raise RequestError(f"This model has no single token for {sampler.unknown_names[0]!r}.")
    if demands.ending == "ignored":
        sampler.end_ids = frozenset()
    return sampler
