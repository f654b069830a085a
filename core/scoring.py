"""Logits for every position of a text, and its perplexity."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from core import protocol
from core.backend import SHORT_STEP
from core.errors import DeviceError, IngleError
from core.history import History
from core.loaded_model import LoadedModel
from core.progress import Report
from core.weights import Floats
from core.whole_file import written_whole


def each_logits(history: History, tokens: Sequence[int]) -> Iterator[Floats]:
    """Read `tokens` after what `history` holds, giving their logits a few rows at a time."""
    for start in range(0, len(tokens), history.batch):
        step = tokens[start : start + history.batch]
        history.extend(step, after_each=history.follow)
        for row in range(0, len(step), SHORT_STEP):
            count = min(SHORT_STEP, len(step) - row)
            history.runner.predict(row, count)
            yield history.runner.logits(count)


def _windows(model: LoadedModel, tokens: Sequence[int], bos: Sequence[int]) -> Iterator[Floats]:
    """A text longer than the context is read in separate pieces, the later ones after `bos`."""
    history, start = model.history, 0
    while start < len(tokens):
        history.rewind(0)
        if start and 0 < len(bos) < model.context:
            history.extend(bos)
        end = start + model.context - len(history.tokens)
        yield from each_logits(history, tokens[start:end])
        start = end


def _surprise(logits: Floats, targets: Sequence[int]) -> float:
    shifted = logits[: len(targets)] - logits[: len(targets)].max(axis=1, keepdims=True)
    totals = np.log(np.exp(shifted).sum(axis=1, dtype=np.float64))
    return float((totals - shifted[np.arange(len(targets)), list(targets)]).sum())


def _tokens(model: LoadedModel, given: str | list[int], bos: list[int]) -> list[int]:
    tokens = bos + model.tokenizer.encode(given) if isinstance(given, str) else given
    if len(tokens) < 2:
        raise IngleError("Perplexity needs at least two tokens.")
    for token in tokens:
        if not 0 <= token < model.tokenizer.size:
            raise IngleError(f"{token} is not one of the model's {model.tokenizer.size:,} ids.")
    return tokens


def score(model: LoadedModel, request: protocol.Score, report: Report) -> protocol.Scored:
    bos = model.tokenizer.encode_raw("") if isinstance(request.tokens, str) else []
    tokens = _tokens(model, request.tokens, bos)
    surprise, done = 0.0, 0
    with ExitStack() as stack:
        out = None
        if request.logits_path:
            out = stack.enter_context(written_whole(Path(request.logits_path)))
            shape = (len(tokens), model.plan.logits.width)
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(out, header)
        for logits in _windows(model, tokens, bos):
            if not np.isfinite(logits).all():
                raise DeviceError("The model's results are not numbers. The file may be damaged.")
            if out:
                out.write(logits.tobytes())
            surprise += _surprise(logits, tokens[done + 1 : done + 1 + len(logits)])
            done += len(logits)
            report("Scoring", done, len(tokens))
    return protocol.Scored(float(np.exp(surprise / (len(tokens) - 1))), len(tokens))
