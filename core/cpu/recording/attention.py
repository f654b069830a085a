"""The jobs of the ops that have a state."""

from core import ops
from core.cpu import sizes
from core.cpu.geometry import QUERY_BLOCK
from core.cpu.kernels import attention, heads
from core.cpu.kernels import delta_net as delta
from core.cpu.kernels.cache import CacheFormat
from core.cpu.recording.recorder import WHOLE_STEP, Argument, Recorder, norm_arguments
from core.cpu.storage import address_of


def _turns(recorder: Recorder, rope: ops.Rope | None, size: int) -> dict[str, Argument]:
    if rope is None:
        return {"turns": None, "partner": 0}
    key, pairs = sizes.turns_key(rope, size), rope.frequencies.size
    turns = address_of(recorder.storage.turns[key])
    if key not in recorder.tabulated:
        recorder.tabulated.add(key)
        recorder.job(
            heads.tabulate_turns,
            turns=turns,
            size=size,
            frequencies=rope.frequencies,
            pairs=pairs,
            interleaved=rope.interleaved,
            magnitude=rope.magnitude,
        )
    return {"turns": turns, "partner": 1 if rope.interleaved else pairs}


def _tile_rows(group: int, short: bool) -> int:
    """A short step may have only one token's heads to fill its tiles with."""
    tiles = -(-group // attention.MOST_TILE_ROWS)
    return -(-group // tiles) if short else attention.MOST_TILE_ROWS


def attend(recorder: Recorder, op: ops.Attend) -> None:
    work, cache, size = recorder.work(op), op.cache, op.cache.head_size
    group, capacity = op.heads // cache.heads, recorder.layout.capacity
    form = CacheFormat(size, capacity.key_type, capacity.value_type)
    shape = {"cache_heads": cache.heads, "group": group}
    stored: dict[str, Argument] = {"cache": cache, "slots": capacity.slots(cache)}
    if op.temperature:
        growth, span = op.temperature
        factors = work["temperatures"]
        recorder.job(heads.tabulate_temperatures, factors=factors, growth=growth, span=span)
    recorder.job(
        heads.prepare_heads.given(form=form),
        cache.heads,
        QUERY_BLOCK,
        queries=work["queries"],
        query=op.query,
        query_stride=2 * size if op.gated else size,
        key=op.key,
        value=op.value,
        temperatures=work["temperatures"] if op.temperature else None,
        scale=op.scale,
        **stored,
        **shape,
        **_turns(recorder, op.rope, size),
        **norm_arguments(op.query_norm, "query_"),
        **norm_arguments(op.key_norm, "key_"),
        **norm_arguments(op.value_norm, "value_"),
    )
    recorder.job(
        attention.attend.given(form=form, tile_rows=_tile_rows(group, recorder.short)),
        cache.heads,
        QUERY_BLOCK,
        True,
        partials=work["partials"],
        queries=work["queries"],
        window=cache.window or capacity.context,
        softcap=op.softcap or 0.0,
        **stored,
        **shape,
    )
    recorder.job(
        attention.merge_splits.given(form=form),
        cache.heads,
        out=op.out,
        partials=work["partials"],
        sinks=op.sinks,
        gates=recorder.storage.address(op.query) + 4 * size if op.gated else None,
        **shape,
    )


def delta_net(recorder: Recorder, op: ops.DeltaNet) -> None:
    work, state = recorder.work(op), op.state
    parts = recorder.storage.recurrent_addresses(state)
    recorder.job(delta.turn_journal, 1, WHOLE_STEP, header=parts["header"])
    recorder.job(
        delta.tabulate_rates,
        kept=work["kept"],
        rates=work["rates"],
        alpha=op.alpha,
        beta=op.beta,
        alpha_bias=op.alpha_bias,
        decay=op.decay,
        heads=state.value_heads,
    )
    recorder.job(
        delta.convolve.given(size=state.head_size, taps=state.taps),
        state.channels // state.head_size,
        WHOLE_STEP,
        out=work["convolved"],
        mixed=op.mixed,
        header=parts["header"],
        history=parts["history"],
        weights=op.convolution,
        channels=state.channels,
        key_heads=state.key_heads,
        epsilon=op.norm.epsilon,
    )
    recorder.job(
        delta.recur.given(size=state.head_size),
        state.value_heads,
        WHOLE_STEP,
        out=op.out,
        matrices=parts["matrices"],
        header=parts["header"],
        journal=parts["journal"],
        gate=op.gate,
        key_heads=state.key_heads,
        value_heads=state.value_heads,
        **work,
        **norm_arguments(op.norm),
    )
