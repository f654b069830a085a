"""Text to token ids and back."""

import codecs
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gguf import TokenType

from core.errors import ModelFileError
from core.text.bpe import BYTE_OF_LETTER, byte_level_encoder, character_level_encoder
from core.text.literals import Literals, Quoting, well_formed
from core.text.pre_tokenizers import choose_pre_tokenizer
from core.text.spm import sentencepiece_encoder
from core.text.vocabulary import Vocabulary, damaged_vocabulary

_BYTE_PIECE = re.compile("<0x([0-9A-Fa-f]{2})>")
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")
_SILENT_TYPES = (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.UNUSED)


class Tokenizer:
    def __init__(
        self,
        vocabulary: Vocabulary,
        merge: Callable[[str], list[int]],
        *,
        adds_bos: bool,
        adds_space: bool = False,
        space_eaters: frozenset[int] = frozenset(),
    ) -> None:
        self.vocabulary = vocabulary
        self.size = len(vocabulary.pieces)
        self.end_ids = vocabulary.end_ids
        """The tokens that end a reply."""
        self.adds_space = adds_space
        """Whether each stretch of text is encoded with a space before it."""
        self.quoting = Quoting(vocabulary.markers)
        self._merge = merge
        self._bos = vocabulary.bos if adds_bos else None
        self._space_eaters = space_eaters
        self._markers = Literals(vocabulary.markers)
        self._whole_words = Literals(vocabulary.whole_words)

    def encode(self, text: str) -> list[int]:
        """The text as it stands: no BOS, and whatever looks like a control token stays text."""
        ids = []
        for part in self._whole_words.split(well_formed(text)):
            if isinstance(part, int):
                ids.append(part)
            else:
                ids += self._merge(" " + part if self.adds_space else part)
        return ids

    def encode_raw(self, text: str) -> list[int]:
        """With control tokens parsed, and one BOS where the model wants it."""
        return self.encode_parsed(well_formed(text), self.encode)

    def encode_parsed(self, text: str, encode: Callable[[str], list[int]]) -> list[int]:
        """As `encode_raw`, with `encode` for the text between control tokens."""
        ids: list[int] = []
        for part in self._markers.split(text):
            if isinstance(part, str):
                eaten = ids and ids[-1] in self._space_eaters
                ids += encode(part.lstrip(" \t\n\v\f\r") if eaten else part)
            elif not (part == self.vocabulary.bos and ids == [part]):
                ids.append(part)
        if self._bos is not None and ids[:1] != [self._bos]:
            ids.insert(0, self._bos)
        return ids

    def token_bytes(self, token_id: int, *, show_control: bool = False) -> bytes:
        """What a token adds to the text, which may be part of a character."""
        if token_id >= self.size:  # Models may have more rows than their vocabulary.
            return b""
        piece, kind = self.vocabulary.pieces[token_id], int(self.vocabulary.types[token_id])
        if kind in _SILENT_TYPES:
            return piece.encode() if show_control else b""
        if kind == TokenType.USER_DEFINED:
            return piece.encode()
        if self.vocabulary.model != "gpt2":
            byte = _BYTE_PIECE.fullmatch(piece)
            return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()
        try:
            return bytes([BYTE_OF_LETTER[letter] for letter in piece])
        except KeyError:  # An added token that its converter called normal.
            return piece.encode()

    def decode(self, ids: Iterable[int], *, show_control: bool = False) -> str:
        """The inverse of `encode`. A last character that the ids only begin is left out."""
        data = b"".join(self.token_bytes(token, show_control=show_control) for token in ids)
        text = _Utf8Decoder(errors="replace").decode(data)
        return text.removeprefix(" ") if self.adds_space else text


class StreamDecoder:
    """Turns ids into text one at a time, holding back the start of an unfinished character."""

    def __init__(self, tokenizer: Tokenizer, shown_controls: frozenset[int] = frozenset()) -> None:
        self._tokenizer = tokenizer
        self._shown_controls = shown_controls
        self._utf8 = _Utf8Decoder(errors="replace")

    def feed(self, token_id: int) -> str:
        show = token_id in self._shown_controls
        return self._utf8.decode(self._tokenizer.token_bytes(token_id, show_control=show))


def load_tokenizer(metadata: Mapping[str, Any], pre_tokenizer: str | None = None) -> Tokenizer:
    """`pre_tokenizer` overrides the file's, where the vocabulary has one."""
    vocabulary = Vocabulary(metadata)
    if vocabulary.model == "llama":
        return Tokenizer(
            vocabulary,
            sentencepiece_encoder(vocabulary),
            adds_bos=vocabulary.flag("add_bos_token", True),
            adds_space=vocabulary.flag("add_space_prefix", True),
            space_eaters=_space_eaters(vocabulary, str(metadata.get("general.name", ""))),
        )
    if vocabulary.model not in ("gpt2", "gemma4"):
        raise ModelFileError(f"Ingle has no tokenizer of the kind {vocabulary.model[:80]!r}.")
    if "tokenizer.ggml.merges" not in metadata:
        raise damaged_vocabulary("it has no merges")
    merges = vocabulary.strings("merges")
    if vocabulary.model == "gemma4":
        # Early files say that there is no BOS, but the model needs it.
        return Tokenizer(vocabulary, character_level_encoder(vocabulary, merges), adds_bos=True)
    rule = choose_pre_tokenizer(pre_tokenizer, vocabulary.pre_tokenizer, merges, vocabulary.ids)
    return Tokenizer(
        vocabulary,
        byte_level_encoder(vocabulary, merges, rule),
        adds_bos=vocabulary.flag("add_bos_token", rule.adds_bos),
    )


def _space_eaters(vocabulary: Vocabulary, model_name: str) -> frozenset[int]:
    """Phi-3's markers swallow the white space after them. GGUF has no field to say so."""
    if not re.search("phi[- ]?3", model_name, re.IGNORECASE):
        return frozenset()
    kept = ("<unk>", "<s>", "<|endoftext|>")
    return frozenset(index for piece, index in vocabulary.markers.items() if piece not in kept)
