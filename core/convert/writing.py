"""Writing a GGUF chunk by chunk, on all cores, so that it appears whole or not at all."""

import math
import os
import shutil
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, cast

import gguf
import numpy as np
from gguf import GGUFValue, GGUFValueType

from core.convert.mixes import choose_types
from core.convert.quantize import recode
from core.convert.source import Source, SourceTensor
from core.errors import IngleError
from core.progress import Report
from core.weights import Bytes, WeightType, row_bytes
from core.whole_file import written_whole

_STAGE = "Converting"
Plan = list[tuple[SourceTensor, WeightType]]


def write_gguf(source: Source, out: Path, mix: str, report: Report) -> None:
    plan = list(zip(source.tensors, choose_types(source, mix), strict=True))
    total = sum(_size(tensor, kind) for tensor, kind in plan)
    report(_STAGE, 0, total)
    free = shutil.disk_usage(out.parent).free
    if free < total:
        raise IngleError(
            f"{out.name} needs {total / 1e6:,.0f} MB, but only {free / 1e6:,.0f} MB are free."
        )
    with written_whole(out) as file:
        _write_header(source, plan, mix, file)
        _write_tensors(plan, file, report, total)


def _size(tensor: SourceTensor, kind: WeightType) -> int:
    return math.prod(tensor.shape[:-1]) * row_bytes(kind, tensor.shape[-1])


def _write_header(source: Source, plan: Plan, mix: str, file: BinaryIO) -> None:
    metadata = source.metadata | {
        "general.file_type": GGUFValue(gguf.LlamaFileType[f"MOSTLY_{mix}"], GGUFValueType.UINT32),
        "general.quantization_version": GGUFValue(gguf.GGML_QUANT_VERSION, GGUFValueType.UINT32),
    }
    writer = gguf.GGUFWriter(None, source.architecture)
    for key, entry in metadata.items():
        if key != "general.architecture":
            writer.add_key_value(key, entry.value, entry.type, entry.sub_type)
    for tensor, kind in plan:
        size = _size(tensor, kind)
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, kind)
    writer.fout, writer.state = [cast(Any, file)], gguf.WriterState.EMPTY
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()


def _write_tensors(plan: Plan, file: BinaryIO, report: Report, total: int) -> None:
    workers = os.cpu_count() or 1
    waiting: deque[tuple[bool, Future[Bytes]]] = deque()
    done = 0

    def pad() -> None:
        file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))

    def write_until(remaining: int) -> None:
        nonlocal done
        while len(waiting) > remaining:
            starts_tensor, chunk = waiting.popleft()
            if starts_tensor:
                pad()
            done += file.write(chunk.result().data)
            report(_STAGE, done, total)

    with ThreadPoolExecutor(workers) as pool:
        for tensor, kind in plan:
            for index, chunk in enumerate(tensor.chunks()):
                waiting.append((index == 0, pool.submit(recode, chunk, kind)))
                write_until(2 * workers)
        write_until(0)
    pad()
