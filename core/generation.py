"""Writes one reply."""

import time
from collections.abc import Callable
from contextlib import closing
from itertools import chain

from core import protocol
from core.decoding import Decoder
from core.errors import Cancelled, RequestError
from core.loaded_model import LoadedModel
from core.options import Sampling
from core.progress import Report
from core.raw_prompts import prepare
from core.sampling.chain import Sampler
from core.sampling.demanding import sampler_for
from core.sampling.stop_strings import StopStrings
from core.text.reply_reader import ReplyReader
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
    model: LoadedModel,
    sampling: Sampling,
    sampler: Sampler,
    reader: ReplyReader,
    ids: list[int],
    emit: Emit,
) -> tuple[protocol.FinishReason, str]:
    """Sample into `ids` from logits that are already predicted. Also gives the stop string met."""
    history, prompt_length = model.history, len(model.history.tokens)
    stops = StopStrings(sampling.stop)
    if names := ", ".join(map(repr, sampler.unknown_names)):
        emit(protocol.Notice(f"This model has no single token for {names}, so that is ignored."))
    reason: protocol.FinishReason = "stop"
    with closing(Decoder(model, sampler, sampling.max_tokens).tokens()) as tokens:
        for token in tokens:
            if token in sampler.end_ids:
                break
            ids.append(token)
            pieces = reader.feed(token)
            for chosen in sampler.news():
                emit(chosen)
            for piece in stops.passed(pieces):
                emit(piece)
            if stops.met or model.runner.stop[0]:
                reason = "cancelled"
                break
        else:
            reason = "length" if len(ids) == sampling.max_tokens else "context"
    # The last step may have read guesses past the end.
    history.rewind(min(prompt_length + len(ids), len(history.tokens)))
    for piece in chain(stops.passed(reader.finish()), stops.rest()):
        emit(piece)
    return "stop" if stops.met else reason, stops.met


def generate(
    model: LoadedModel, request: protocol.Generate, emit: Emit, report: Report
) -> protocol.Finished:
    sampling = request.sampling
    if isinstance(request.prompt, protocol.RawPrompt):
        prompt_ids, reader = prepare(request.prompt, sampling, model.tokenizer, model.context)
        stable, dropped = len(prompt_ids), 0
    elif request.demands:
        prompt, dropped = model.chat_format.prompt(request.prompt), 0
        require_fit(len(prompt.ids), model.context)
        prompt_ids, reader, stable = prompt.ids, prompt.reader(), prompt.history_length
    else:
        render, max_reply = model.chat_format.prompt, sampling.max_tokens
        prompt, dropped = fit(request.prompt, render, model.context, max_reply)
        prompt_ids, reader, stable = prompt.ids, prompt.reader(), prompt.history_length
    if not prompt_ids:
        raise RequestError("The prompt is empty.")
    if request.demands:
        sampler = sampler_for(request.demands, sampling, model.tokenizer, prompt_ids, reader)
    else:
        sampler = Sampler(sampling, model.tokenizer, prompt_ids)
    model.history.reuse(prompt_ids)
    try:
        if request.keeping:
            model.resumer.resume(request.keeping, prompt_ids, report)
        reused, start = len(model.history.tokens), time.perf_counter()
        emit(protocol.Started(prompt_ids, reused, dropped))
        model.history.read(prompt_ids, stable, report)
    except Cancelled:
        return protocol.Finished("cancelled", [], 0, 0)
    model.runner.wait()
    prompt_rate = _rate(len(prompt_ids) - reused, start)

    start = time.perf_counter()
    ids: list[int] = []
    reason, stop_string = _write(model, sampling, sampler, reader, ids, emit)
    # The first token came with the prompt, and the one that ended the turn is not among the ids.
    generate_rate = _rate(max(len(ids) - (reason != "stop"), 0), start)
    if len(ids) >= _TOKENS_TO_JUDGE and model.has_collapsed(generate_rate):
        emit(protocol.Notice(_COLLAPSED))
    return protocol.Finished(reason, ids, prompt_rate, generate_rate, stop_string)
