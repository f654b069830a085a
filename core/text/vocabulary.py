"""A model's tokens and what each is for, from its file's metadata."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np
from gguf import TokenType
from numpy.typing import NDArray

from core.errors import ModelFileError

_KEY = "tokenizer.ggml."

# Files often name only the end of the document, and some mark these as ordinary tokens.
_TURN_ENDS = frozenset(
    [
        *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|EOT|>", "<EOT>", "<|end|>"),
        *("<end_of_turn>", "<turn|>", "<|tool_response>", "<|return|>", "<|call|>"),
        *("<|END_OF_TURN_TOKEN|>", "<|endoftext|>", "<|end_of_text|>", "<eos>"),
        *("<｜end▁of▁sentence｜>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"),
    ]
)
_TURN_STARTS = frozenset(["<|im_start|>", "<start_of_turn>"])

# A user-defined token is a marker, such as <think> or [INST], or else a piece of ordinary text,
# such as a run of spaces or one of Gemma's HTML tags.
_MARKER = re.compile(r".*[<\[◁].+[>\]▷].*", re.DOTALL)
_HTML_TAG = re.compile(
    r"</?(table|caption|thead|tbody|tfoot|t[rhd]|h[1-6]|blockquote|strong|em|[abisu]|su[bp]|code"
    r"|html|body|img|span|bbox|ul|li|div|iframe|footer)>"
)


class Vocabulary:
    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self._metadata = metadata
        self.model = str(metadata.get(_KEY + "model", "none"))
        self.pre_tokenizer = str(metadata.get(_KEY + "pre", ""))
        if self.pre_tokenizer == "gemma4" and _KEY + "merges" in metadata:
            self.model = "gemma4"  # Ollama's files say "llama".
        self.pieces = self.strings("tokens")
        if not self.pieces:
            raise ModelFileError("The model file has no vocabulary.")
        self.ids = {piece: index for index, piece in enumerate(self.pieces)}
        sentencepiece = self.model == "llama"
        self.bos = self._token_id("bos", 1 if sentencepiece else None)
        self.eos = self._token_id("eos", 2 if sentencepiece else None)
        self.types = self.numbers("token_type", TokenType.NORMAL).astype(np.int32)
        self.end_ids = self._end_ids()
        self.suppressed = self._token_ids("suppress_tokens")
        """Tokens that must never be sampled."""
        for index in (*self.end_ids, self.bos, *(self.ids.get(piece) for piece in _TURN_STARTS)):
            # Some files give an ordinary token, such as a comma, as their BOS.
            if index is not None and _MARKER.fullmatch(self.pieces[index]):
                self.types[index] = TokenType.CONTROL

        self.markers = self.of_type(TokenType.CONTROL) | self.of_type(TokenType.UNKNOWN)
        """Tokens that only a template or a raw prompt can yield."""
        self.whole_words: dict[str, int] = {}
        """Ordinary text that is matched as it stands, before the rest is merged."""
        has_html_tags = "<blockquote>" in self.ids
        for piece, index in self.of_type(TokenType.USER_DEFINED).items():
            is_html = has_html_tags and _HTML_TAG.fullmatch(piece)
            is_marker = _MARKER.fullmatch(piece) and not is_html
            (self.markers if is_marker else self.whole_words)[piece] = index

    def of_type(self, kind: TokenType) -> dict[str, int]:
        indices: list[int] = np.flatnonzero(self.types == kind).tolist()
        return {self.pieces[index]: index for index in indices if self.pieces[index]}

    def flag(self, name: str, default: bool) -> bool:
        value = self._metadata.get(_KEY + name)
        return bool(value) if isinstance(value, int) else default

    def strings(self, name: str) -> list[str]:
        values = self._metadata.get(_KEY + name, [])
        if isinstance(values, str) or not isinstance(values, Sequence):
            raise damaged_vocabulary(f"{_KEY}{name} is not a list of strings")
        return list(values)

    def numbers(self, name: str, default: float) -> NDArray[Any]:
        """One for each token."""
        size = len(self.pieces)
        if _KEY + name not in self._metadata:
            return np.full(size, default)
        values = np.asarray(self._metadata[_KEY + name])
        if values.ndim != 1 or len(values) < size or values.dtype.kind not in "iuf":
            raise damaged_vocabulary(f"{_KEY}{name} does not have a number for each token")
        return values[:size]

    def _token_id(self, name: str, default: int | None = None) -> int | None:
        candidates = (self._metadata.get(f"{_KEY}{name}_token_id"), default)
        return next((value for value in candidates if self._is_id(value)), None)

    def _token_ids(self, name: str) -> list[int]:
        values: list[object] = np.ravel(self._metadata.get(_KEY + name, [])).tolist()
        return [value for value in values if self._is_id(value)]

    def _is_id(self, value: object) -> TypeGuard[int]:
        return type(value) is int and 0 <= value < len(self.pieces)

    def _end_ids(self) -> frozenset[int]:
        ends = {self.ids[piece] for piece in _TURN_ENDS if piece in self.ids}
        if "<|channel|>" in self.ids and "<|return|>" in self.ids:
            # In gpt-oss this ends the reasoning, and the answer follows.
            ends -= {self.ids.get("<|end|>")}
        # In Gemma this is an HTML tag, and in Qwen it is plain text.
        old_end = self.ids.get("</s>")
        if old_end is not None and (old_end == 2 or self.types[old_end] == TokenType.CONTROL):
            ends.add(old_end)
        declared = [self.eos, self._token_id("eot"), self._token_id("eom")]
        declared += self._token_ids("eos_token_ids")  # Ollama's.
        return frozenset(ends.union(index for index in declared if index is not None))


def damaged_vocabulary(detail: str) -> ModelFileError:
    return ModelFileError(f"The model's vocabulary is damaged: {detail}.")
