"""Vocabularies with a ranked list of merges, encoded by the `tokenizers` library."""

from collections.abc import Callable
from typing import Any

import msgspec
import tokenizers

from core.text.pre_tokenizers import PreTokenizer
from core.text.vocabulary import Vocabulary, damaged_vocabulary

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_OF_LETTER = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + index): byte for index, byte in enumerate(_UNPRINTABLE)
}
"""The alphabet in which byte-level vocabularies spell their tokens."""


def byte_level_encoder(
    vocabulary: Vocabulary, merges: list[str], rule: PreTokenizer
) -> Callable[[str], list[int]]:
    splits = [
        {"type": "Split", "pattern": {"Regex": {"pattern": pattern, "syntax": "fancy_regex"}}}
        for pattern in rule.patterns
    ]
    steps: dict[str, Any] = {"pre_tokenizer": {"type": "Sequence", "pretokenizers": splits}}
    if vocabulary.flag("normalizer.nfc", rule.composes):
        steps["normalizer"] = {"type": "NFC"}
    return _encoder(vocabulary, merges, steps, byte_level=True, ignore_merges=rule.whole_words)


def character_level_encoder(
    vocabulary: Vocabulary, merges: list[str]
) -> Callable[[str], list[int]]:
    """Gemma 4's kind: spelled like SentencePiece, and not cut into words."""
    encode = _encoder(vocabulary, merges, {}, byte_level=False, byte_fallback=True)
    return lambda text: encode(text.replace(" ", "▁"))


def _encoder(
    vocabulary: Vocabulary, merges: list[str], steps: dict[str, Any], **options: bool
) -> Callable[[str], list[int]]:
    # Leaving the markers out means that no text can merge into one.
    ids = vocabulary.ids.copy()
    for marker in vocabulary.markers:
        del ids[marker]

    def build(merges: list[str]) -> tokenizers.CompiledTokenizer:
        # The library takes a large vocabulary much faster as JSON than as Python objects.
        model = {"type": "BPE", "vocab": ids, "merges": merges, **options}
        spec = msgspec.json.encode({"version": "2.0", "added_tokens": [], "model": model, **steps})
        return tokenizers.Tokenizer.from_str(spec.decode()).compile()

    try:
        try:
            compiled = build(merges)
        except ValueError:
            # Checking every merge is slow, and few files have one that names a missing token.
            compiled = build([merge for merge in merges if _is_usable(merge, ids)])
    except ValueError as error:
        raise damaged_vocabulary(str(error)) from error
    return lambda text: compiled.encode(text, add_special_tokens=False).ids


def _is_usable(merge: str, ids: dict[str, int]) -> bool:
    parts = merge.split(" ")
    return len(parts) == 2 and all(piece in ids for piece in (*parts, "".join(parts)))
