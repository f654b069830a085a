"""Model families: each records its forward pass from shared blocks, and knows no device."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from core.errors import ModelFileError
from core.families import (
    gemma,
    gemma4,
    gpt_oss,
    granite,
    llama,
    mistral3,
    qwen35,
    smollm3,
    stablelm,
)
from core.families.ollama import usual_architecture
from core.families.recorder import Model
from core.families.source import Source
from core.files.model_file import ModelFile, require_chat_model
from core.program import Program

_plain = partial(llama.forward, interleaved=False)
_qwen3 = partial(_plain, head_norms=True)

FAMILIES: dict[str, Callable[[Model], None]] = {
    "gemma2": gemma.forward_2,
    "gemma3": gemma.forward_3,
    "gemma4": gemma4.forward,
    "gpt-oss": gpt_oss.forward,
    "granite": granite.forward,
    "llama": llama.forward,
    "mistral3": mistral3.forward,
    "phi3": _plain,
    "qwen2": _plain,
    "qwen3": _qwen3,
    "qwen35": qwen35.forward,
    "qwen35moe": qwen35.forward,
    "qwen3moe": _qwen3,
    "qwen3vl": _qwen3,
    "qwen3vlmoe": _qwen3,
    "smollm3": smollm3.forward,
    "stablelm": stablelm.forward,
}


def _source(file: ModelFile) -> Source:
    require_chat_model(file)
    if usual_architecture(file) not in FAMILIES:
        raise ModelFileError(
            f"{file.path.name} has the architecture {file.architecture!r:.60}, "
            "which Ingle cannot run."
        )
    source = Source(file)
    source.refuse_foreign_keys()
    return source


def trained_context(file: ModelFile) -> int:
    return _source(file).count("context_length")


def record_program(file: ModelFile, context: int, lookahead: bool = False) -> Program:
    """`context` matters to models that change their rope beyond a certain length."""
    source = _source(file)
    model = Model(source, context)
    FAMILIES[usual_architecture(file)](model)
    source.refuse_leftovers()
    program = model.program()
    return program if lookahead else replace(program, lookahead=None)
