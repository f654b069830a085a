"""The steps of a conversion, in order."""

import re
from collections.abc import Iterable
from pathlib import Path

from core.convert import TARGET_TYPES, Connect
from core.convert.checkpoint import read_checkpoint
from core.convert.gguf_source import read_gguf
from core.convert.source import Source
from core.convert.writing import write_gguf
from core.errors import IngleError, ModelFileError
from core.files.signatures import is_gguf
from core.progress import Report

_REPOSITORY = re.compile(r"(?:https://huggingface\.co/)?(\w[\w.-]*/\w[\w.-]*)/?", re.ASCII)


def run(source: str | Path, out: Path, kind: str, report: Report, connect: Connect | None) -> None:
    if kind.upper() not in TARGET_TYPES:
        raise IngleError(f"Ingle cannot convert to {kind}. Choose from {', '.join(TARGET_TYPES)}.")
    try:
        _check_destination(out)
        model = _read(source, report, connect)
        _refuse_overwriting(model.files, out)
        write_gguf(model, out, kind.upper(), report)
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise IngleError(f"{out} could not be made: {error.strerror or error}{where}.") from error


def _read(source: str | Path, report: Report, connect: Connect | None) -> Source:
    path = Path(source)
    if path.is_dir():
        return read_checkpoint(path, _model_name(path.resolve()))
    repository = _REPOSITORY.fullmatch(source) if isinstance(source, str) else None
    if path.exists() or path.suffix.lower() in (".gguf", ".safetensors"):
        return read_gguf(path)
    if not repository:
        raise ModelFileError(
            f"{source} does not exist, and is not a Hugging Face repository (owner/name)."
        )
    # The hub's client is slow to import.
    from core.convert.download import download_checkpoint
    from core.hub.client import Hub

    folder = download_checkpoint(connect() if connect else Hub(), repository[1], report)
    return read_checkpoint(folder, Path(repository[1]).name)


def _model_name(folder: Path) -> str:
    """In the hub's cache, a checkpoint is models--OWNER--NAME/snapshots/COMMIT."""
    if folder.parent.name == "snapshots":
        return folder.parents[1].name.rpartition("--")[2]
    return folder.name


def _check_destination(out: Path) -> None:
    if not out.parent.is_dir():
        raise IngleError(f"The folder {out.parent} does not exist.")
    if out.is_dir():
        raise IngleError(f"{out} is a folder. Name the file to write, such as model.gguf.")
    if out.exists() and not is_gguf(out) and (out.stat().st_size or not out.is_file()):
        raise IngleError(f"{out} exists and is not a GGUF file, so it is left alone.")


def _refuse_overwriting(sources: Iterable[Path], out: Path) -> None:
    if out.exists() and any(out.samefile(source) for source in sources):
        raise IngleError(f"{out} is the model being converted. Choose another name for the result.")
