"""Reads the part of the coming prompt that further typing will not change."""

from msgspec.structs import replace

from core import protocol
from core.loaded_model import LoadedModel
from core.prefixes import common_prefix
from core.progress import Report
from core.trimming import fit

_CPU_STEP = 128
"""Real work cuts the running step short, and what that step had done is lost."""


def read_ahead(
    model: LoadedModel, request: protocol.ReadAhead, report: Report
) -> protocol.ReadAheadDone:
    conversation, history = request.conversation, model.history
    *earlier, draft = conversation.turns
    longer = replace(conversation, turns=(*earlier, replace(draft, text=draft.text + "s")))
    as_typed, typed_on = (
        fit(each, model.chat_format.prompt, model.context, request.max_reply)[0].ids
        for each in (conversation, longer)
    )
    stable = as_typed[: common_prefix(as_typed, typed_on)]
    history.rewind(common_prefix(history.tokens, stable))
    if request.keeping:
        model.resumer.resume(request.keeping, [*stable, -1], report)
    size = history.batch if model.uses_gpu else min(history.batch, _CPU_STEP)
    while (done := len(history.tokens)) < len(stable):
        report("Reading ahead", done, len(stable))
        history.read_tentatively(stable[done : done + size])
    return protocol.ReadAheadDone(len(stable))
