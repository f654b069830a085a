"""Turns Markdown into blocks, parsing only the tail of a text that grows."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from markdown_it.token import Token
from msgspec.structs import replace

from app.ui.rich_text.blocks import Block, Run, Runs, Table
from app.ui.rich_text.dialect import is_web_address, parser
from app.ui.rich_text.highlight import highlight

LINE_BREAK = "\u2028"
_STYLES = {"strong": "bold", "em": "italic", "s": "struck"}
# Brackets belong to an address only in pairs, and Chinese punctuation ends it.
_PLAIN = r"[^\s<>\"()\u3000-\u303f\uff00-\uff65]"
_BARE_ADDRESS = re.compile(rf"(https?://(?:{_PLAIN}|\({_PLAIN}*\))+(?<![.,;:!?\]']))")


class MarkdownStream:
    def __init__(self) -> None:
        self._frozen_source = ""
        self._frozen: list[Block] = []

    def blocks(self, text: str, growing: bool = False) -> list[Block]:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if not text.startswith(self._frozen_source):
            self._frozen_source, self._frozen = "", []
        tail = text[len(self._frozen_source) :]
        lines = tail.split("\n")
        tokens = parser().parse(tail)
        # New text can change the last block, or join it to the one before, but nothing earlier.
        starts = [(at, t.map[0]) for at, t in enumerate(tokens) if t.level == 0 and t.map]
        safe = [(at, line) for at, line in starts[1:-1] if not lines[line - 1].strip()]
        if safe:
            at, line = safe[-1]
            self._frozen += _blocks(tokens[:at], growing=False)
            self._frozen_source += "\n".join(lines[:line]) + "\n"
            tokens = tokens[at:]
        return [*self._frozen, *_blocks(tokens, growing)]


def _blocks(tokens: Sequence[Token], growing: bool) -> Iterator[Block]:
    counters: list[int | Literal["bullet"]] = []
    marker: int | Literal["bullet"] | None = None
    quotes = 0
    for index, token in enumerate(tokens):
        match token.type:
            case "bullet_list_open":
                counters.append("bullet")
            case "ordered_list_open":
                counters.append(int(token.attrs.get("start", 1)))
            case "bullet_list_close" | "ordered_list_close":
                counters.pop()
            case "list_item_open":
                marker = counters[-1]
                if isinstance(marker, int):
                    counters[-1] = marker + 1
            case "blockquote_open" | "blockquote_close":
                quotes += token.nesting
        leaves = _leaves(tokens, index, growing)
        if marker is not None and token.type == "list_item_close":
            leaves = [Block("text")]
        if leaves and marker is not None:
            if leaves[0].kind not in ("text", "heading"):
                leaves.insert(0, Block("text"))
            leaves[0], marker = replace(leaves[0], marker=marker), None
        if counters or quotes:
            leaves = [replace(leaf, lists=len(counters), quotes=quotes) for leaf in leaves]
        yield from leaves


def _leaves(tokens: Sequence[Token], index: int, growing: bool) -> list[Block]:
    token = tokens[index]
    match token.type:
        case "paragraph_open":
            return [Block("text", _runs(tokens[index + 1]))]
        case "heading_open":
            return [Block("heading", _runs(tokens[index + 1]), level=int(token.tag[1]))]
        case "formula":
            return [Block("formula", (_formula(token),))]
        case "hr":
            return [Block("rule")]
        case "table_open":
            return [Block("table", table=_table(tokens[index:]))]
        case "fence" | "code_block":
            language = (token.info.split() or [""])[0].lower()
            is_last = all(later.nesting < 0 for later in tokens[index + 1 :])
            lines = highlight(token.content.removesuffix("\n"), language, growing and is_last)
            return [Block("code_head", language=language), *(Block("code", runs) for runs in lines)]
    return []


def _table(tokens: Sequence[Token]) -> Table:
    rows: list[list[Runs]] = []
    alignments = []
    for token in tokens:
        if token.type == "table_close":
            break
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "th_open":
            alignments.append(str(token.attrs.get("style", "")).removeprefix("text-align:"))
        elif token.type == "inline":
            # A cell has no other way to break a line, so models use this one tag there.
            cell = [
                run if run.code else replace(run, text=re.sub("<br ?/?>", LINE_BREAK, run.text))
                for run in _runs(token)
            ]
            rows[-1].append(tuple(cell))
    return Table(tuple(map(tuple, rows)), tuple(alignments))


def _formula(token: Token) -> Run:
    return Run(token.markup.replace("\n", LINE_BREAK), formula=token.content.strip())


def _runs(inline: Token) -> Runs:
    runs: list[Run] = []
    styles = [Run("")]
    for token in inline.children or ():
        style = styles[-1]
        if token.nesting < 0:
            styles.pop()
        elif token.type == "link_open":
            styles.append(replace(style, link=_web_address(token, "href")))
        elif token.nesting > 0:
            styles.append(replace(style, **{_STYLES[token.tag]: True}))
        elif token.type == "formula":
            runs.append(_formula(token))
        elif token.type == "code_inline":
            runs.append(replace(style, text=token.content, code=True))
        elif token.type in ("softbreak", "hardbreak"):
            runs.append(Run(LINE_BREAK))
        elif token.type == "image":
            words = f"Image: {token.content}" if token.content else "Image"
            runs.append(replace(style, text=words, link=_web_address(token, "src")))
        else:
            for index, piece in enumerate(_BARE_ADDRESS.split(token.content)):
                if piece:
                    link = style.link or (piece if index % 2 else "")
                    runs.append(replace(style, text=piece, link=link))
    return tuple(runs)


def _web_address(token: Token, attribute: str) -> str:
    address = str(token.attrs.get(attribute, ""))
    return address if is_web_address(address) else ""
