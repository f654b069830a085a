"""Writing a GGUF chunk by chunk, on all cores, so that it appears whole or not at all."""

import glob
import math
import os
import shutil
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

import gguf
import numpy as np
import psutil
from gguf import GGUFValue, GGUFValueType

from core.convert.mixes import choose_types
from core.convert.quantize import recode
from core.convert.source import Source, SourceTensor
from core.errors import IngleError
from core.progress import Report
from core.weights import Bytes, WeightType, row_bytes

_STAGE = "Converting"
Plan = list[tuple[SourceTensor, WeightType]]


def write_gguf(source: Source, out: Path, mix: str, report: Report) -> None:
    plan = list(zip(source.tensors, choose_types(source, mix), strict=True))
    total = sum(_size(tensor, kind) for tensor, kind in plan)
    report(_STAGE, 0, total)
    with _replacing(out) as partial:
        free = shutil.disk_usage(out.parent).free
        if free < total:
            raise IngleError(
                f"{out.name} needs {total / 1e6:,.0f} MB, but only {free / 1e6:,.0f} MB are free."
            )
        _write_header(source, plan, mix, partial)
        with partial.open("ab") as file:
            _write_tensors(plan, file, report, total)
            file.flush()
            os.fsync(file.fileno())


def _size(tensor: SourceTensor, kind: WeightType) -> int:
    return math.prod(tensor.shape[:-1]) * row_bytes(kind, tensor.shape[-1])


@contextmanager
def _replacing(out: Path) -> Iterator[Path]:
    for left in out.parent.glob(f"{glob.escape(out.name)}.*.partial"):
        writer = left.suffixes[-2][1:]
        if writer.isdecimal() and not psutil.pid_exists(int(writer)):
            left.unlink(missing_ok=True)  # That conversion was killed.
    partial = out.with_name(f"{out.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)


def _write_header(source: Source, plan: Plan, mix: str, path: Path) -> None:
    metadata = source.metadata | {
        "general.file_type": GGUFValue(gguf.LlamaFileType[f"MOSTLY_{mix}"], GGUFValueType.UINT32),
        "general.quantization_version": GGUFValue(gguf.GGML_QUANT_VERSION, GGUFValueType.UINT32),
    }
    with closing(gguf.GGUFWriter(path, source.architecture)) as writer:
        for key, entry in metadata.items():
            if key != "general.architecture":
                writer.add_key_value(key, entry.value, entry.type, entry.sub_type)
        for tensor, kind in plan:
            size = _size(tensor, kind)
            writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, kind)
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
