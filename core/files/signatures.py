"""Telling what a file is from its first bytes."""

import re
from pathlib import Path

MAGIC = b"GGUF"

_OLD_FORMAT = "is in the old {} format, which GGUF replaced. Download a GGUF version of the model."
_OTHER_FORMATS = {
    rb"lmgg": _OLD_FORMAT.format("GGML"),
    rb"fmgg": _OLD_FORMAT.format("GGMF"),
    rb"tjgg": _OLD_FORMAT.format("GGJT"),
    rb"algg": "is a LoRA adapter in the old GGML format, not a GGUF model.",
    rb"version https://git-lfs": (
        "is a Git LFS pointer, not the GGUF model itself. Fetch that with `git lfs pull`."
    ),
    rb".{4}\0{4}\{": (
        "is a safetensors checkpoint, not a GGUF file. `ingle convert` converts its folder."
    ),
    rb"PK\x03\x04": "is a ZIP archive or a PyTorch checkpoint, not a GGUF file.",
    rb"\x80[\x02-\x05]": "is a Python pickle, such as a PyTorch checkpoint, not a GGUF file.",
    rb"\x1f\x8b|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd": (
        "is a compressed archive, not a GGUF file. Unpack it first."
    ),
    rb"MZ|\x7fELF": "is a program, not a GGUF file.",
    rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|\?xml)": (
        "is a web page, not a GGUF file. The download probably saved the page about the model."
    ),
    rb"\0+\Z": "begins with zeros, so it is not a GGUF file. Its download may be incomplete.",
    rb"[^\0-\x08\x0e-\x1f]+\Z": "is a text file, not a GGUF file.",
}


def describe_other_format(start: bytes) -> str:
    """The rest of a sentence that begins with the file's name."""
    for pattern, description in _OTHER_FORMATS.items():
        if re.match(pattern, start, re.DOTALL):
            return description
    return "is not a GGUF file."


def is_gguf(path: Path) -> bool:
    """By content, since Ollama's models have no extension."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False
