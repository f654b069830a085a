"""Writes one reply."""

import time
from collections.abc import Callable

from core import protocol
from core.errors import Cancelled, IngleError
from core.loaded_model import LoadedModel
from core.options import Sampling
from core.progress import Report
from core.sampling import Sampler
from core.text.reply_reader import ReplyReader, raw_reader
from core.trimming import fit, require_fit

Emit = Callable[[protocol.Event], None]
_TOKENS_TO_JUDGE = 16
_COLLAPSED = (
    "This reply was far slower than the GPU should manage. Another program may be using the card, "
    "or its memory has spilled into RAM. Close that program or put fewer layers on the GPU."
)


def _rate(count: int, start: float) -> float:
    return count / (time.perf_counter() - start) if count else 0.0


def _write(
    model: LoadedModel, sampling: Sampling, reader: ReplyReader, ids: list[int], emit: Emit
) -> protocol.FinishReason:
    """Sample into `ids` from logits that are already predicted."""
    runner, history, sampler = model.runner, model.history, Sampler(sampling)
    while not runner.stop[0]:
        token = sampler.pick(model.next_logits())
        if token in model.tokenizer.end_ids:
            return "stop"
        ids.append(token)
        limit: protocol.FinishReason | None = None
        if len(ids) == sampling.max_tokens:
            limit = "length"
        elif len(history.tokens) == model.context:
            limit = "context"
        else:
            # Queued before the text goes out, so that a GPU works in the meantime.
            history.extend([token])
            runner.predict(0)
        for piece in reader.feed(token):
            emit(piece)
        if limit:
            return limit
    return "cancelled"


def generate(
    model: LoadedModel, request: protocol.Generate, emit: Emit, report: Report
) -> protocol.Finished:
    if isinstance(request.prompt, protocol.RawPrompt):
        prompt_ids = model.tokenizer.encode_raw(request.prompt.text)
        require_fit(len(prompt_ids), model.context)
        reader, stable, dropped = raw_reader(model.tokenizer), len(prompt_ids), 0
    else:
        render, max_reply = model.chat_format.prompt, request.sampling.max_tokens
        prompt, dropped = fit(request.prompt, render, model.context, max_reply)
        prompt_ids, reader, stable = prompt.ids, prompt.reader(), prompt.history_length
    if not prompt_ids:
        raise IngleError("The prompt is empty.")
    reused = model.history.reuse(prompt_ids)
    emit(protocol.Started(prompt_ids, reused, dropped))

    start = time.perf_counter()
    try:
        model.history.read(prompt_ids, stable, report)
    except Cancelled:
        return protocol.Finished("cancelled", [], 0, 0)
    model.runner.wait()
    prompt_rate = _rate(len(prompt_ids) - reused, start)

    start = time.perf_counter()
    ids: list[int] = []
    reason = _write(model, request.sampling, reader, ids, emit)
    generate_rate = _rate(len(model.history.tokens) - len(prompt_ids), start)
    for piece in reader.finish():
        emit(piece)
    if len(ids) >= _TOKENS_TO_JUDGE and model.has_collapsed(generate_rate):
        emit(protocol.Notice(_COLLAPSED))
    return protocol.Finished(reason, ids, prompt_rate, generate_rate)
