"""From a segment's ops to a table of jobs."""

import numpy as np
from numpy.typing import NDArray

from core import ops
from core.cpu.recording import attention, products, simple
from core.cpu.recording.recorder import Recorder


def record(recorder: Recorder) -> NDArray[np.int64]:
    """The table, which is valid while the recorder lives."""
    for op in recorder.segment.ops:
        match op:
            case ops.Project():
                products.project(recorder, op)
            case ops.GatedProject():
                products.gated_project(recorder, op)
            case ops.Experts():
                products.experts(recorder, op)
            case ops.Attend():
                attention.attend(recorder, op)
            case ops.DeltaNet():
                attention.delta_net(recorder, op)
            case _:
                simple.row_by_row(recorder, op)
    return recorder.table()
