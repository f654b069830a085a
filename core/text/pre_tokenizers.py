"""How each byte-level vocabulary cuts text into words before merging, by `tokenizer.ggml.pre`."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from core.errors import ModelFileError


@dataclass(frozen=True)
class PreTokenizer:
    patterns: tuple[str, ...]
    """Each in turn cuts the words so far at the edges of its matches."""
    whole_words: bool = False
    """A word that is itself a token skips the merges."""
    adds_bos: bool = False
    """Unless the file says otherwise."""
    composes: bool = False
    """Text is put in Unicode's form NFC first."""


_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_DIGIT = r"\p{N}"
_THREE_DIGITS = r"\p{N}{1,3}"


def _words(numbers: str, letters: str = r"\p{L}+", others: str = r"[^\s\p{L}\p{N}]+[\r\n]*") -> str:
    return f"{_CONTRACTION}|{_LEAD}{letters}|{numbers}| ?{others}|{_SPACES}"


def _cased_words(numbers: str, ending: str = "") -> str:
    return (
        f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}|{numbers}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES
    )


_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_QWEN35_WORDS = _words(_DIGIT, r"[\p{L}\p{M}]+", r"[^\s\p{L}\p{M}\p{N}]+[\r\n]*")
_BLOOM_WORDS = r" ?[^(\s|.,!?…。，、।۔،)]+"
_DEEPSEEK_SCRIPTS = r"[\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+"
_DEEPSEEK_CASED_LETTER = (
    r"[\p{Lu}\p{Ll}\p{Lt}&&[^\x{560}-\x{588}\x{10C7}-\x{10FF}\x{1C80}-\x{1C8F}\x{2D00}-\x{2D2D}"
    r"\x{A790}-\x{A7FF}\x{AB30}-\x{AB6F}\x{10570}-\x{105BF}\x{10D40}-\x{10D8F}\x{16E40}-\x{1DFFF}]]"
)

# Within a row, the first name is the one that `convert` writes.
_TABLE = {
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2": PreTokenizer(
        (_words(_THREE_DIGITS),), whole_words=True, adds_bos=True
    ),
    "dbrx smaug-bpe chatglm-bpe": PreTokenizer((_words(_THREE_DIGITS),)),
    "glm4 glm5": PreTokenizer((_words(_THREE_DIGITS),), whole_words=True),
    "qwen2 deepseek-r1-qwen": PreTokenizer((_words(_DIGIT),), composes=True),
    "qwen35": PreTokenizer((_QWEN35_WORDS,), composes=True),
    "stablelm2 hunyuan solar-open grok-2 megrez kormo": PreTokenizer((_words(_DIGIT),)),
    "seed-coder": PreTokenizer((_words(_DIGIT, others=r"[^\s\p{L}\p{N}\r\n]+"),)),
    "minicpm5": PreTokenizer((_THREE_DIGITS, _words(r"\p{N}+")), whole_words=True),
    "tekken pixtral": PreTokenizer((_cased_words(_DIGIT),), whole_words=True, adds_bos=True),
    "gpt-4o llama4 kanana2 minimax-m2": PreTokenizer(
        (_cased_words(_THREE_DIGITS, _CONTRACTION + "?"),)
    ),
    "gpt-2 phi-2 mpt olmo jais trillion granite-docling gigachat mellum exaone4": PreTokenizer(
        (_GPT2_WORDS,)
    ),
    "smollm starcoder refact command-r codeshell exaone minerva-7b mellum2": PreTokenizer(
        (_DIGIT, _GPT2_WORDS)
    ),
    "falcon": PreTokenizer((r"[\p{P}$+<=>^~|`]+", _GPT2_WORDS, "[0-9][0-9][0-9]")),
    "default": PreTokenizer((r"[\p{P}$+<=>^~|]+", _GPT2_WORDS, r"\p{N}+", "[0-9][0-9][0-9]")),
    "poro-chat bloom gpt3-finnish": PreTokenizer((_BLOOM_WORDS,)),
    "viking": PreTokenizer((_BLOOM_WORDS, _DIGIT)),
    "deepseek-coder": PreTokenizer(
        (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _DEEPSEEK_SCRIPTS, _DIGIT)
    ),
    "deepseek-llm": PreTokenizer(
        (
            r"[\r\n]",
            rf"\s?{_DEEPSEEK_CASED_LETTER}+",
            r"\s?[!-/:-~！-／：-～‘-‟\x{3000}-。]+",
            r"\s+$",
            _DEEPSEEK_SCRIPTS,
            r"\p{N}+",
        )
    ),
    "deepseek-v3 hunyuan-dense": PreTokenizer(
        (
            _THREE_DIGITS,
            r"[\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+",
            r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"
            r"| ?[\p{P}\p{S}]+[\r\n]*|" + _SPACES,
        )
    ),
}
PRE_TOKENIZERS = {name: rule for names, rule in _TABLE.items() for name in names.split()}

# The number and CRC-32 of a published vocabulary's merges.
_KNOWN_MERGES = {
    (280147, 0x04D9413B): "llama-bpe",
    (151387, 0xABFD3200): "qwen2",
    (50000, 0x49F9CBC7): "gpt-2",
    (50009, 0x118C67D6): "olmo",
    (48900, 0xBBEE10EF): "smollm",
    (48872, 0xF1DCFAFD): "starcoder",
    (48891, 0x85361A2D): "refact",
    (253333, 0x29B19601): "command-r",
    (64784, 0x075EFC82): "falcon",
    (31757, 0xC7F424A7): "deepseek-coder",
    (99757, 0x1C8206ED): "deepseek-llm",
}
# Tokens that only one published vocabulary has at that id.
_KNOWN_TOKENS = {
    ("<|channel|>", 200005): "gpt-4o",
    ("<|im_start|>", 248045): "qwen35",
    ("<SPECIAL_999>", 999): "tekken",
}


def recognize(merges: Sequence[str], ids: Mapping[str, int]) -> str | None:
    """The pre-tokenizer of a published vocabulary, if this is one."""
    for (token, index), name in _KNOWN_TOKENS.items():
        if ids.get(token) == index:
            return name
    return _KNOWN_MERGES.get((len(merges), zlib.crc32("\n".join(merges).encode())))


def choose_pre_tokenizer(
    chosen: str | None, declared: str, merges: Sequence[str], ids: Mapping[str, int]
) -> PreTokenizer:
    """The user's choice, else the file's, else the one that belongs to this vocabulary."""
    name = chosen or declared
    # Converters wrote "default" when they did not know.
    if not chosen and (name == "default" or name not in PRE_TOKENIZERS):
        name = recognize(merges, ids) or name
    if name in PRE_TOKENIZERS:
        return PRE_TOKENIZERS[name]
    if name:
        problem = f"Ingle does not know the pre-tokenizer {name[:80]!r}."
    else:
        problem = "The model file does not name its pre-tokenizer (tokenizer.ggml.pre)."
    choices = ", ".join(names.split()[0] for names in _TABLE)
    raise ModelFileError(
        f"{problem} A wrong one makes replies worse, so choose the model's own in the "
        f"Pre-tokenizer setting (--pre-tokenizer): {choices}."
    )
