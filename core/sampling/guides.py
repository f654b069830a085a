"""Which tokens may come next, so that an answer fits a JSON schema or avoids some phrases."""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Protocol

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from core.errors import RequestError
from core.protocol import Demands
from core.text.phase_reader import PhaseReader
from core.text.tokenizer import Tokenizer

Mask = NDArray[np.bool_]
_MOST_DELAYS = 3
"""Tokens of white space, and tags, between the reasoning and the JSON."""
# With free white space, a model that is stuck can write line breaks for ever.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# Where only one text can follow, the model still chooses the tokens that spell it.
_NO_FORCING = '%llguidance {"no_forcing": true}\n'


class Guide(Protocol):
    def allowed(self) -> Mask: ...

    def accept(self, token: int) -> None: ...


class _Lexicon:
    """A vocabulary as llguidance needs it. Markers are no text there, so no grammar yields one."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.spellings = [tokenizer.token_bytes(token) for token in range(tokenizer.size)]
        silent = (token for token, spelling in enumerate(self.spellings) if not spelling)
        self.markers = self.mask([*silent, *tokenizer.vocabulary.markers.values()])
        self.ends = self.mask(tokenizer.end_ids)
        self.gaps = np.array([spelling.isspace() for spelling in self.spellings])
        self._overshooting: dict[bytes, Mask] = {}
        if not tokenizer.end_ids:
            raise RequestError("This model has no token that ends a reply, which a grammar needs.")
        special = np.flatnonzero(self.markers | self.ends).tolist()
        tokens = list(self.spellings)
        for token in special:
            tokens[token] = f"<[{token}]>".encode()
        ends = sorted(tokenizer.end_ids)
        described = TokenizerWrapper(_Described(tokens, special, ends[0]))
        self.compiled = LLTokenizer(described, eos_token=ends)

    def mask(self, tokens: Iterable[int]) -> Mask:
        mask = np.zeros(self.tokenizer.size, np.bool_)
        mask[list(tokens)] = True
        return mask

    def overshooting(self, rest: bytes) -> Mask:
        """The tokens that would finish a tag with `rest`, and go on with text."""
        if rest not in self._overshooting:
            self._overshooting[rest] = self.mask(
                token
                for token, spelling in enumerate(self.spellings)
                if spelling.startswith(rest) and spelling[len(rest) :].strip()
            )
        return self._overshooting[rest]


class _Described:
    """What `TokenizerWrapper` reads."""

    bos_token_id = None

    def __init__(self, tokens: list[bytes], special: list[int], end: int) -> None:
        self.tokens, self.special_token_ids, self.eos_token_id = tokens, special, end

    def __call__(self, text: bytes) -> list[int]:
        """Text is encoded only to force tokens, which is switched off."""
        return []


_lexicon = lru_cache(maxsize=1)(_Lexicon)


class _Grammar:
    def __init__(self, lexicon: _Lexicon, lark: str, name: str) -> None:
        self._size, self._name = lexicon.tokenizer.size, name
        grammar = LLMatcher.grammar_from_lark(_NO_FORCING + lark)
        # Its log would put the request into the engine's log file.
        self._matcher = LLMatcher(lexicon.compiled, grammar, log_level=0)
        self.allowed()

    def allowed(self) -> Mask:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        if self._matcher.is_error():
            reason = self._matcher.get_error().strip().splitlines()[0][:300].rstrip(".")
            reason = reason.rpartition("JSON schema: ")[2]
            raise RequestError(f"{self._name} cannot be enforced: {reason}.")
        return np.unpackbits(bits, count=self._size, bitorder="little").view(np.bool_)

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)


class _SchemaGuide:
    """The model reasons freely, but cannot end there. Its answer is the JSON alone."""

    def __init__(self, lexicon: _Lexicon, schema: str, reader: PhaseReader) -> None:
        laid_out = json.dumps(json.loads(schema) | {"x-guidance": _LAYOUT})
        self._json = _Grammar(lexicon, f"start: %json {laid_out}", "The schema")
        self._lexicon, self._reader = lexicon, reader
        self._begun = False
        self._delays_left = _MOST_DELAYS
        self._rest_of_tag: list[int] = []

    @property
    def _reasoning(self) -> bool:
        return self._reader.phase.kind in ("reasoning", "hidden")

    def _tags(self) -> dict[int, list[int]]:
        """Those that may come before the JSON, by their first token. It must be a marker: a model
        that never learnt to reason would stumble into a tag made of plain text."""
        tokenizer, phase = self._lexicon.tokenizer, self._reader.phase
        tags = [
            tag
            for tag, onward in phase.exits.items()
            if phase.kind == "start" or (onward.kind == "answer" and self._delays_left)
        ]
        return {
            token: tokenizer.encode(rest) if (rest := tag.removeprefix(piece)) else []
            for tag in tags
            for piece, token in tokenizer.vocabulary.markers.items()
            if tag.startswith(piece)
        }

    def allowed(self) -> Mask:
        lexicon, reader = self._lexicon, self._reader
        if self._begun:
            return self._json.allowed()
        if self._rest_of_tag:
            return lexicon.mask(self._rest_of_tag[:1])
        if self._reasoning:
            barred = lexicon.ends
            for tag in reader.phase.exits:
                if reader.pending and tag.startswith(reader.pending):
                    barred = barred | lexicon.overshooting(tag[len(reader.pending) :].encode())
            return ~barred
        allowed = self._json.allowed() | lexicon.mask(self._tags())
        return allowed | lexicon.gaps if reader.after_tag and self._delays_left else allowed

    def accept(self, token: int) -> None:
        if self._begun:
            self._json.accept(token)
        elif self._rest_of_tag:
            del self._rest_of_tag[0]
        elif self._reasoning:
            return
        elif self._lexicon.gaps[token]:
            self._delays_left -= 1
        elif (rest := self._tags().get(token)) is not None:
            self._rest_of_tag = rest
            self._delays_left -= self._reader.phase.kind == "answer"
        else:
            self._begun = True
            self._json.accept(token)


class _PhraseGuide:
    """Bars each token that would complete a phrase."""

    def __init__(self, lexicon: _Lexicon, phrases: Iterable[str]) -> None:
        escaped = ("".join(f"\\x{{{ord(letter):x}}}" for letter in phrase) for phrase in phrases)
        lark = f"start: TEXT\nTEXT: /(?s:.*)/ & ~/(?is:.*({'|'.join(escaped)}).*)/"
        self._text = _Grammar(lexicon, lark, "The banned phrases")
        self._markers = lexicon.markers | lexicon.ends

    def allowed(self) -> Mask:
        return self._text.allowed() | self._markers

    def accept(self, token: int) -> None:
        if not self._markers[token]:
            self._text.accept(token)


def guide_for(demands: Demands, tokenizer: Tokenizer, reader: PhaseReader) -> Guide:
    if demands.schema is None:
        return _PhraseGuide(_lexicon(tokenizer), demands.banned_phrases)
    if demands.banned_phrases or demands.ending != "allowed":
        raise RequestError("A schema cannot be combined with banned phrases or an endless reply.")
    return _SchemaGuide(_lexicon(tokenizer), demands.schema, reader)
