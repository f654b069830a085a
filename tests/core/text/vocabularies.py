"""Small vocabularies of each kind, and multilingual text to try them on."""

import random
from collections import Counter
from contextlib import closing
from functools import cache
from itertools import pairwise

from gguf import TokenType

from core.text.bpe import BYTE_OF_LETTER
from tests.core.files.ggufs import write_gguf

_LETTER_OF_BYTE = {byte: letter for letter, byte in BYTE_OF_LETTER.items()}
_SAMPLE = (
    "the Quick brownFox HTTPServer it's WE'LL don't I'd naïve Straße ÉCOLE Željko привет Мир "
    "Ελλάδα 歪 你好世界 こんにちは カタカナ 한국어 مرحبا שלום नमस्ते สวัสดี Việt 7 42 1234567 ٣٤٥ ½ "
    "3.14 😀 👩‍👩‍👧 🇯🇵 x+=1; a/b// $5 `q` (…) 。 ， — ?! <b> [x] _id @me ~^|"
)
_WORDS = _SAMPLE.split()
_GAPS = [" "] * 6 + ["", "", "  ", "   ", "\n", "\n\n", "\r\n", " \n ", "\t", "\xa0", "\u3000"]


def multilingual_texts(count, seed=0):
    chance = random.Random(seed)
    return [
        "".join(chance.choice(_GAPS) + chance.choice(_WORDS) for _ in range(chance.randrange(30)))
        + chance.choice(_GAPS)
        for _ in range(count)
    ]


@cache
def _merges(byte_level):
    """Learnt without cutting the text into words, so a wrong cut changes the ids."""
    texts = multilingual_texts(40, seed=1)
    if byte_level:
        rows = [[_LETTER_OF_BYTE[byte] for byte in text.encode()] for text in texts]
    else:
        rows = [list(line) for text in texts for line in text.replace(" ", "▁").split("\n")]
    pairs = Counter(pair for row in rows for pair in pairwise(row))
    triples = Counter(
        (a + b, c) for row in rows for a, b, c in zip(row, row[1:], row[2:], strict=False)
    )
    merges = [pair for pair, _ in pairs.most_common() + triples.most_common(600)]
    random.Random(2).shuffle(merges)
    return merges


def _metadata(model, groups, **keys):
    tokens = [token for _, group in groups for token in group]
    types = [int(kind) for kind, group in groups for _ in group]
    keys = {"model": model, "tokens": tokens, "token_type": types} | keys
    for name, value in keys.items():
        if name.endswith("_token_id"):
            keys[name] = tokens.index(value)
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items() if value is not None}


def byte_level(controls=(), markers=(), **keys):
    merges = _merges(byte_level=True)
    groups = [
        (TokenType.NORMAL, [*BYTE_OF_LETTER, *(a + b for a, b in merges), "Quick"]),
        (TokenType.CONTROL, ["<|bos|>", "<|eos|>", *controls]),
        (TokenType.USER_DEFINED, markers),
    ]
    usual = {"pre": "gpt-2", "bos_token_id": "<|bos|>", "eos_token_id": "<|eos|>"}
    return _metadata("gpt2", groups, merges=[" ".join(pair) for pair in merges], **usual | keys)


def _character_groups(controls, markers):
    merges = [pair for pair in _merges(byte_level=False) if "歪" not in "".join(pair)]
    merged = [a + b for a, b in merges if a + b not in markers]
    pieces = list(dict.fromkeys([*merged, *sorted(set("".join(merged)))]))
    return merges, [
        (TokenType.UNKNOWN, ["<unk>"]),
        (TokenType.CONTROL, ["<s>", "</s>", *controls]),
        (TokenType.BYTE, [f"<0x{byte:02X}>" for byte in range(256)]),
        (TokenType.NORMAL, pieces),
        (TokenType.USER_DEFINED, markers),
    ]


def sentencepiece(controls=(), markers=(), **keys):
    _, groups = _character_groups(controls, markers)
    scores = [float(-index) for index in range(sum(len(group) for _, group in groups))]
    return _metadata("llama", groups, scores=scores, **keys)


def gemma4(controls=(), markers=(), **keys):
    merges, groups = _character_groups(controls, markers)
    usual = {"bos_token_id": "<s>", "eos_token_id": "</s>"}
    return _metadata("gemma4", groups, merges=[" ".join(pair) for pair in merges], **usual | keys)


def judged_ids(llama_cpp, folder, metadata, texts, raw=False):
    path = write_gguf(folder / "vocabulary.gguf", metadata, {})
    with closing(llama_cpp.Llama(str(path), vocab_only=True, verbose=False)) as judge:
        return [judge.tokenize(text.encode(), add_bos=raw, special=raw) for text in texts]
