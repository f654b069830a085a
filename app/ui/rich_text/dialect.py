"""The Markdown that models write: CommonMark with tables and TeX, and without HTML."""

import re
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

# Single dollars must hug their formula and be followed by nothing that continues a price or a
# shell variable. That leaves "$5 and $10" and "$HOME/$PATH" alone.
_INLINE_FORMULA = re.compile(
    r"\$\$([^$`]{1,2000})\$\$"
    r"|\$(?![\s$]|\d[^$\\^_={]*\s[A-Za-z]{2})((?:[^$\n\\`]|\\.){1,500})(?<![\s/:])\$(?![A-Za-z0-9_{(])"
    r"|\\\((.{1,500}?)\\\)"
    r"|\\\[(?=[^\]]*[\\=^_+])(.{1,2000}?)\\\]",
    re.DOTALL,
)
_MOST_FORMULA_LINES = 40
_CLOSERS = {"$$": "$$", "\\[": "\\]"}


def is_web_address(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


@cache
def parser() -> MarkdownIt:
    # The parser drops whatever follows a deeper nesting; 64 is a list of about thirty levels.
    markdown = MarkdownIt("commonmark", {"html": False, "maxNesting": 64})
    markdown.enable(["table", "strikethrough"])
    # A link defined further down would change blocks that are already frozen.
    markdown.disable("reference")
    markdown.inline.ruler.before("escape", "formula", _inline_formula)
    markdown.block.ruler.before("fence", "formula", _block_formula, {"alt": ["paragraph"]})
    return markdown


def _inline_formula(state: StateInline, silent: bool) -> bool:
    found = _INLINE_FORMULA.match(state.src, state.pos, state.posMax)
    if not found:
        return False
    if not silent:
        token = state.push("formula", "", 0)
        token.content, token.markup = found[found.lastindex or 0], found[0]
    state.pos = found.end()
    return True


def _block_formula(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].strip()

    closer = _CLOSERS.get(line(first)[:2])
    if not closer or state.is_code_block(first):
        return False
    source = ""
    for number in range(first, min(end, first + _MOST_FORMULA_LINES)):
        if not line(number):
            break
        source += ("\n" if source else "") + line(number)
        if closer not in source[2:]:
            continue
        if source.find(closer, 2) != len(source) - 2:
            break
        if not silent:
            token = state.push("formula", "", 0)
            token.content, token.markup, token.map = source[2:-2], source, [first, number + 1]
            state.line = number + 1
        return True
    return False
