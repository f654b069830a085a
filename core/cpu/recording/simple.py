"""Ops that are one job, with a chunk for each token."""

from functools import partial

from core import ops
from core.cpu.kernels import direct, rows
from core.cpu.recording.recorder import Recorder
from core.cpu.storage import address_of

RowOp = ops.Embed | ops.Pick | ops.Normalize | ops.Modulate | ops.Softcap


def row_by_row(recorder: Recorder, op: RowOp) -> None:
    job = partial(recorder.job, out=op.out, width=op.out.width)
    match op:
        case ops.Embed():
            table = recorder.storage.matrix(op.table)
            job(
                direct.embed.given(kind=op.table.type),
                ids=address_of(recorder.storage.token_ids),
                table=address_of(table),
                stride=table.strides[0],
                scale=op.scale,
            )
        case ops.Pick():
            job(rows.pick, x=op.x)
        case ops.Normalize():
            job(
                rows.normalize.given(centered=op.centered),
                x=op.x,
                run=op.run,
                weight=op.weight,
                bias=op.bias,
                residual=op.residual,
                epsilon=op.epsilon,
                scale=op.scale,
            )
        case ops.Modulate():
            job(
                rows.modulate.given(activation=op.activation, one_gate=op.gate.width == 1),
                gate=op.gate,
                x=recorder.storage.address(op.x) + 4 * op.offset,
                x_width=op.x.width,
            )
        case ops.Softcap():
            job(rows.softcap, x=op.x, cap=op.cap)
