"""How likely the model found each token of a reply, and what else it might have written."""

import codecs
from collections.abc import Iterator, Sequence

import numpy as np

from core import protocol
from core.loaded_model import LoadedModel
from core.progress import Report
from core.sampling.candidates import Candidates
from core.sampling.filters import top_k
from core.scoring import each_logits
from core.text.tokenizer import Tokenizer
from core.trimming import fit
from core.weights import Floats

_ALTERNATIVES = 8


def _reply_start(ids: Sequence[int], text: str, tokenizer: Tokenizer) -> tuple[int, bytes]:
    """Where the ids that spell `text` begin, and what the first of them spells before it."""
    start, missing, spelled = len(ids), len(text.encode()), b""
    while missing > 0 and start > 1:
        start -= 1
        spelled = tokenizer.token_bytes(ids[start])
        missing -= len(spelled)
    return start, spelled[: max(-missing, 0)]


def _alternatives(logits: Floats, chances: Floats, tokenizer: Tokenizer) -> list[tuple[str, float]]:
    """The likeliest tokens that are whole text, likeliest first. An empty one ends the reply."""
    best = top_k(Candidates(logits), 2 * _ALTERNATIVES)
    found = []
    for token in map(best.token_at, np.argsort(-best.logits).tolist()):
        text = (
            ""
            if token in tokenizer.end_ids
            else tokenizer.token_bytes(token).decode(errors="replace")
        )
        if "\ufffd" not in text and (text or token in tokenizer.end_ids):
            found.append((text, float(chances[token])))
    return found[:_ALTERNATIVES]


def _predictions(
    model: LoadedModel, ids: list[int], start: int, report: Report
) -> Iterator[Floats]:
    """The logits from which each of ids[start:] was chosen."""
    history = model.history
    history.reuse(ids[:start])
    history.read(ids[:start], start, report)
    yield model.runner.logits()[0]
    for rows in each_logits(history, ids[start:-1]):
        yield from rows
        report("Reading the reply", len(history.tokens) - start, len(ids) - start)


def explain(model: LoadedModel, request: protocol.Explain, report: Report) -> protocol.Explained:
    """The reply is read again, so this serves any stored one, whichever model wrote it."""
    tokenizer, text = model.tokenizer, request.conversation.turns[-1].text
    if not text:
        return protocol.Explained([])
    ids = fit(request.conversation, model.chat_format.prompt, model.context, 1)[0].ids
    start, before = _reply_start(ids, text, tokenizer)
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    explained: list[protocol.TokenChance] = []
    chance, alternatives = 1.0, None
    for token, row in zip(ids[start:], _predictions(model, ids, start, report), strict=True):
        logits = row[: tokenizer.size]
        chances = Candidates(logits).chances()
        chance *= float(chances[token])
        alternatives = alternatives or _alternatives(logits, chances, tokenizer)
        # The tokens of one character are shown as one.
        if piece := decoder.decode(tokenizer.token_bytes(token).removeprefix(before)):
            explained.append(protocol.TokenChance(piece, chance, alternatives))
            chance, alternatives = 1.0, None
        before = b""
    return protocol.Explained(explained)
