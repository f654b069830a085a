"""Vocabularies with a score for each piece, encoded by the `sentencepiece` library."""

import struct
from collections.abc import Callable

from gguf import TokenType
from sentencepiece import SentencePieceProcessor

from core.text.vocabulary import Vocabulary, damaged_vocabulary

# Field numbers and values of sentencepiece_model.proto. Writing its few fields here spares users
# the protobuf package.
_PIECES, _TRAINER, _NORMALIZER = 1, 2, 3
_PIECE_TEXT, _PIECE_SCORE, _PIECE_TYPE = 1, 2, 3
_MODEL_TYPE, _BYTE_FALLBACK, _BPE = 3, 35, 2
_ADD_DUMMY_PREFIX, _REMOVE_EXTRA_WHITESPACES = 3, 4
_VARINT, _SIZED, _FIXED32 = 0, 2, 5


def sentencepiece_encoder(vocabulary: Vocabulary) -> Callable[[str], list[int]]:
    """The library gets only the pieces that text may merge into, under numbers of its own."""
    unknown = next(iter(vocabulary.of_type(TokenType.UNKNOWN).values()), 0)
    byte_pieces = [f"<0x{byte:02X}>" for byte in range(256)]
    reserved = {"<unk>", "", *byte_pieces, *vocabulary.markers}
    words = {
        piece: index
        for piece, index in vocabulary.ids.items()
        if piece not in reserved and "\0" not in piece
    }
    scores = vocabulary.numbers("scores", 0).astype(float).clip(-1e38, 1e38).tolist()
    model = [
        _piece("<unk>", 0, TokenType.UNKNOWN),
        *(_piece(piece, 0, TokenType.BYTE) for piece in byte_pieces),
        *(_piece(piece, scores[index], TokenType.NORMAL) for piece, index in words.items()),
        _sized(_TRAINER, _number(_MODEL_TYPE, _BPE) + _number(_BYTE_FALLBACK, 1)),
        _sized(_NORMALIZER, _number(_ADD_DUMMY_PREFIX, 0) + _number(_REMOVE_EXTRA_WHITESPACES, 0)),
    ]
    ids = [unknown, *(vocabulary.ids.get(piece, unknown) for piece in byte_pieces), *words.values()]
    try:
        processor = SentencePieceProcessor(model_proto=b"".join(model))
    except (RuntimeError, ValueError) as error:
        raise damaged_vocabulary(str(error)) from error
    return lambda text: [ids[number] for number in processor.encode(text)]


def _piece(text: str, score: float, kind: TokenType) -> bytes:
    fields = _sized(_PIECE_TEXT, text.encode()) + struct.pack(
        "<BfBB", _PIECE_SCORE << 3 | _FIXED32, score, _PIECE_TYPE << 3 | _VARINT, kind
    )
    return _sized(_PIECES, fields)


def _sized(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | _SIZED) + _varint(len(content)) + content


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3 | _VARINT) + _varint(value)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
