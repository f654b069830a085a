"""A checkpoint's tokenizer files as GGUF keys."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tokenizers
from gguf import TokenType
from msgspec import Struct
from sentencepiece import SentencePieceProcessor

from core.convert.checkpoint_files import read_json
from core.convert.config import Config
from core.errors import ModelFileError
from core.text.pre_tokenizers import PRE_TOKENIZERS, PreTokenizer, recognize

_LOOKS_LIKE_CONTROL = re.compile(r"<[|｜].*[|｜]>")
_BYTE_PIECE = re.compile("<0x[0-9A-F]{2}>")
_NEVER_MERGED = -1e9


class _Token(Struct):
    content: str
    special: bool = False


class _NamedTemplate(Struct):
    name: str
    template: str


class _Settings(Struct):
    """tokenizer_config.json, or the part of it that special_tokens_map.json repeats."""

    bos_token: str | _Token | None = None
    eos_token: str | _Token | None = None
    unk_token: str | _Token | None = None
    pad_token: str | _Token | None = None
    add_bos_token: bool | None = None
    add_prefix_space: bool | None = None
    added_tokens_decoder: dict[int, _Token] = {}
    chat_template: str | list[_NamedTemplate] | None = None


@dataclass
class _Pieces:
    keys: dict[str, Any]
    entries: dict[int, tuple[str, TokenType]] = field(default_factory=dict)
    scores: dict[int, float] | None = None

    def add(self, index: int, token: _Token) -> None:
        if index in self.entries and self.entries[index][1] == TokenType.UNKNOWN:
            return
        is_control = token.special or _LOOKS_LIKE_CONTROL.fullmatch(token.content)
        if is_control:
            self.entries[index] = token.content, TokenType.CONTROL
        else:
            self.entries[index] = token.content.replace("▁", " "), TokenType.USER_DEFINED


def vocabulary_keys(folder: Path, config: Config, end_ids: list[int]) -> dict[str, Any]:
    """None stands for a key to leave out."""
    settings = read_json(folder / "tokenizer_config.json", _Settings, optional=True)
    pieces = _read_pieces(folder)
    for index, token in settings.added_tokens_decoder.items():
        pieces.add(index, token)
    for index, (text, kind) in pieces.entries.items():
        if index >= config.vocab_size and kind == TokenType.NORMAL:
            raise ModelFileError(
                f"The tokenizer does not fit the model: it has {text!r} as token {index:,}, and "
                f"the model has {config.vocab_size:,} tokens."
            )
    indices = range(config.vocab_size)
    entries = [pieces.entries.get(i, (f"[PAD{i}]", TokenType.UNUSED)) for i in indices]
    tokens = [text for text, _ in entries]
    keys = pieces.keys | {"tokens": tokens, "token_type": [int(kind) for _, kind in entries]}
    if pieces.scores is not None:
        keys["scores"] = [pieces.scores.get(index, _NEVER_MERGED) for index in indices]
        keys["add_space_prefix"] = settings.add_prefix_space
    if settings.add_bos_token is not None:
        keys["add_bos_token"] = settings.add_bos_token or keys.get("add_bos_token") is True
    keys |= _special_ids(folder, settings, tokens, config.bos_token_id, end_ids)
    template = _chat_template(folder, settings)
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | {
        "tokenizer.chat_template": template
    }


def _read_pieces(folder: Path) -> _Pieces:
    if (folder / "tokenizer.json").is_file():
        spec = _read_spec(folder / "tokenizer.json")
        if spec["model"].get("byte_level"):
            pieces = _from_byte_level(spec)
        elif (folder / "tokenizer.model").is_file():
            pieces = _from_sentencepiece(folder / "tokenizer.model")
        else:
            pieces = _from_character_level(spec)
        for added in spec["added_tokens"]:
            pieces.add(added["id"], _Token(added["content"], added["special"]))
        if pieces.scores is None or _starts_with_token(spec):
            pieces.keys["add_bos_token"] = _starts_with_token(spec)
        return pieces
    if not (folder / "tokenizer.model").is_file():
        raise ModelFileError(
            f"The checkpoint in {folder} has no tokenizer.json or tokenizer.model."
        )
    pieces = _from_sentencepiece(folder / "tokenizer.model")
    for text, index in read_json(
        folder / "added_tokens.json", dict[str, int], optional=True
    ).items():
        pieces.add(index, _Token(text))
    return pieces


def _read_spec(path: Path) -> dict[str, Any]:
    """By way of the library, which rewrites every older form of the file as the newest."""
    text = json.dumps(read_json(path, dict[str, Any]))
    try:
        tokenizer = tokenizers.Tokenizer.from_str(text)
        tokenizer.compile()  # Only this checks its parts.
        spec: dict[str, Any] = json.loads(tokenizer.to_str())
    except ValueError as error:
        raise ModelFileError(f"tokenizer.json is not as expected: {error}.") from error
    model = spec["model"]
    if model.get("type") != "BPE" or not model.get("vocab") or not model.get("merges"):
        raise ModelFileError("Ingle converts only BPE tokenizers, and tokenizer.json holds none.")
    return spec


def _steps(component: dict[str, Any] | None) -> list[dict[str, Any]]:
    """The parts of a sequence of normalizers, pre-tokenizers or post-processors."""
    if component is None or component["type"] != "Sequence":
        return [component] if component else []
    parts = next(value for value in component.values() if isinstance(value, list))
    return [step for part in parts for step in _steps(part)]


def _starts_with_token(spec: dict[str, Any]) -> bool:
    templates = (step.get("single") for step in _steps(spec["post_processor"]))
    return any("ids" in template[0] for template in templates if template)


def _from_byte_level(spec: dict[str, Any]) -> _Pieces:
    merges = [" ".join(pair) for pair in spec["model"]["merges"]]
    entries = {index: (text, TokenType.NORMAL) for text, index in spec["model"]["vocab"].items()}
    keys = {"model": "gpt2", "pre": _pre_tokenizer_name(spec, merges), "merges": merges}
    return _Pieces(keys, entries)


def _pre_tokenizer_name(spec: dict[str, Any], merges: list[str]) -> str:
    normalizers = [step["type"] for step in _steps(spec["normalizer"])]
    wanted = PreTokenizer(
        tuple(_pattern(step) for step in _steps(spec["pre_tokenizer"])),
        whole_words=bool(spec["model"].get("ignore_merges")),
        composes="NFC" in normalizers,
    )
    alike = [name for name, rule in PRE_TOKENIZERS.items() if rule.patterns == wanted.patterns]
    known = recognize(merges, spec["model"]["vocab"])
    if known and (known in alike or not alike):
        return known
    if not alike or set(normalizers) - {"NFC"} or spec.get("piece_normalizer"):
        raise ModelFileError(
            "tokenizer.json cuts text into words in a way that Ingle does not know, so the "
            "converted model would misread its input."
        )
    return min(
        alike,
        key=lambda name: (
            PRE_TOKENIZERS[name].whole_words != wanted.whole_words,
            PRE_TOKENIZERS[name].composes != wanted.composes,
        ),
    )


def _pattern(step: dict[str, Any]) -> str:
    """As the table of pre-tokenizers would spell this step; empty if it could not."""
    if step["type"] == "Digits":
        return r"\p{N}" if step["individual_digits"] else r"\p{N}+"
    if step["type"] == "Split" and "Regex" in step["pattern"]:
        treatment = step.get("behavior", "Isolated"), step.get("invert", False)
        # Removing all but the matches is the same, since these patterns match everything.
        if treatment in (("Isolated", False), ("Removed", True)):
            pattern: str = step["pattern"]["Regex"]["pattern"]
            return pattern.replace("\r", r"\r").replace("\n", r"\n")
    return ""


def _from_sentencepiece(path: Path) -> _Pieces:
    try:
        model = SentencePieceProcessor(model_proto=path.read_bytes())
    except (RuntimeError, ValueError) as error:
        raise ModelFileError(f"{path.name} is not a SentencePiece model, or is damaged.") from error
    tests = {
        TokenType.UNKNOWN: model.is_unknown,
        TokenType.CONTROL: model.is_control,
        TokenType.UNUSED: model.is_unused,
        TokenType.BYTE: model.is_byte,
    }
    entries, scores = {}, {}
    for index in range(len(model)):
        kind = next((kind for kind, test in tests.items() if test(index)), TokenType.NORMAL)
        entries[index] = model.id_to_piece(index), kind
        scores[index] = model.get_score(index)
    return _Pieces({"model": "llama", "pre": "default"}, entries, scores)


def _from_character_level(spec: dict[str, Any]) -> _Pieces:
    """A SentencePiece model saved as merges. The earlier a piece is made, the higher it scores."""
    model = spec["model"]
    if not model.get("byte_fallback"):
        raise ModelFileError("tokenizer.json is neither byte-level nor has byte fallback.")
    ids: dict[str, int] = model["vocab"]
    entries = {
        index: (text, TokenType.BYTE if _BYTE_PIECE.fullmatch(text) else TokenType.NORMAL)
        for text, index in ids.items()
    }
    if model.get("unk_token") in ids:
        entries[ids[model["unk_token"]]] = model["unk_token"], TokenType.UNKNOWN
    scores: dict[int, float] = {}
    for rank, (left, right) in enumerate(model["merges"]):
        scores.setdefault(ids.get(left + right, -1), float(-rank))
    return _Pieces({"model": "llama", "pre": "default"}, entries, scores)


def _special_ids(
    folder: Path, settings: _Settings, tokens: list[str], bos_id: int | None, end_ids: list[int]
) -> dict[str, int | None]:
    older = read_json(folder / "special_tokens_map.json", _Settings, optional=True)
    ids = {text: index for index, text in enumerate(tokens)}

    def named(name: str) -> int | None:
        token = getattr(settings, name) or getattr(older, name)
        return ids.get(token.content if isinstance(token, _Token) else token)

    def valid(*candidates: int | None) -> list[int]:
        return list(dict.fromkeys(i for i in candidates if i is not None and 0 <= i < len(tokens)))

    # GGUF has room for three of the tokens that end a reply.
    ends = zip(("eos", "eot", "eom"), valid(named("eos_token"), *end_ids), strict=False)
    return {
        "bos_token_id": next(iter(valid(named("bos_token"), bos_id)), None),
        "unknown_token_id": named("unk_token"),
        "padding_token_id": named("pad_token"),
        **{f"{name}_token_id": index for name, index in ends},
    }


def _chat_template(folder: Path, settings: _Settings) -> str | None:
    path = folder / "chat_template.jinja"
    if path.is_file():
        try:
            if text := path.read_text(encoding="utf-8-sig"):
                return text
        except UnicodeDecodeError as error:
            raise ModelFileError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from error
    template = (
        settings.chat_template
        or read_json(folder / "chat_template.json", _Settings, optional=True).chat_template
    )
    if isinstance(template, list):
        return next((named.template for named in template if named.name == "default"), None)
    return template
