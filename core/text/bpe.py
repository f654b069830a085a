"""Vocabularies with a ranked list of merges, encoded by the `tokenizers` library."""

from collections.abc import Callable

import tokenizers
from tokenizers import normalizers, pre_tokenizers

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
    spec = _specify(vocabulary, merges, byte_level=True, ignore_merges=rule.whole_words)
    spec.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(tokenizers.Regex(pattern)) for pattern in rule.patterns]
    )
    if vocabulary.flag("normalizer.nfc", rule.composes):
        spec.normalizer = normalizers.NFC()
    return _compile(spec)


def character_level_encoder(
    vocabulary: Vocabulary, merges: list[str]
) -> Callable[[str], list[int]]:
    """Gemma 4's kind: spelled like SentencePiece, and not cut into words."""
    encode = _compile(_specify(vocabulary, merges, byte_fallback=True))
    return lambda text: encode(text.replace(" ", "▁"))


def _specify(vocabulary: Vocabulary, merges: list[str], **options: bool) -> tokenizers.Tokenizer:
    # Leaving the markers out means that no text can merge into one.
    ids = vocabulary.ids.copy()
    for marker in vocabulary.markers:
        del ids[marker]
    pairs = [
        (left, right)
        for left, _, right in (merge.partition(" ") for merge in merges)
        if left + right in ids and left in ids and right in ids
    ]
    model = tokenizers.models.BPE(ids, pairs, **options)  # type: ignore[arg-type]
    return tokenizers.Tokenizer(model)


def _compile(spec: tokenizers.Tokenizer) -> Callable[[str], list[int]]:
    try:
        compiled = spec.compile()
    except ValueError as error:
        raise damaged_vocabulary(str(error)) from error
    return lambda text: compiled.encode(text, add_special_tokens=False).ids
