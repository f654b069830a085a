"""Colours code, a line at a time."""

from functools import cache, lru_cache
from typing import Any

from app.ui.rich_text.blocks import Run, Runs

_COLORS = (
    ("Comment", "muted"),
    ("Keyword.Type", "builtin"),
    ("Keyword", "keyword"),
    ("Operator.Word", "keyword"),
    ("Literal.Number", "number"),
    ("Literal", "string"),
    ("Name.Builtin", "builtin"),
    ("Name.Decorator", "builtin"),
    ("Name.Variable", "builtin"),
    ("Name.Attribute", "number"),
    ("Name.Function", "function"),
    ("Name.Class", "function"),
    ("Name.Tag", "function"),
    ("Generic.Inserted", "good"),
    ("Generic.Deleted", "danger"),
)
_CHUNK_LINES = 24
_WHOLE_LINES = 200
_LONGEST_LINE = 2000


def highlight(code: str, language: str, growing: bool) -> list[Runs]:
    """Code that is long or still growing is coloured in chunks, each of which is remembered.

    That keeps the cost of a new line constant.
    """
    lines = code.split("\n")
    size = _CHUNK_LINES if growing or len(lines) > _WHOLE_LINES else _WHOLE_LINES
    colored: list[Runs] = []
    while (start := len(colored)) < len(lines):
        # A chunk that ends inside a string or comment would turn the next one inside out.
        for end in range(start + size, start + 5 * size, size):
            chunk, unfinished = _color("\n".join(lines[start:end]), language)
            if not unfinished:
                break
        colored += chunk
    return colored


def warm_up() -> None:
    """Building a lexer takes longer than a frame, so the usual ones are built ahead."""
    for language in ("python", "javascript", "bash", "json"):
        _lexer(language)


@lru_cache(maxsize=512)
def _color(code: str, language: str) -> tuple[list[Runs], bool]:
    plain = code.split("\n")
    lexer = _lexer(language) if code and max(map(len, plain)) <= _LONGEST_LINE else None
    if not lexer:
        return [(Run(line),) for line in plain], False
    lines: list[list[Run]] = [[]]
    kind = None
    for _, kind, text in lexer.get_tokens_unprocessed(code + "\n"):
        for index, piece in enumerate(text.split("\n")):
            if index:
                lines.append([])
            _append(lines[-1], piece, _color_of(kind))
    if ["".join(run.text for run in line) for line in lines[:-1]] != plain:
        # A few lexers drop or rewrite text, and the code matters more than its colours.
        return [(Run(line),) for line in plain], False
    unfinished = str(kind).startswith(("Token.Literal.String", "Token.Comment.Multiline"))
    return [tuple(line) for line in lines[:-1]], unfinished


def _append(line: list[Run], text: str, color: str) -> None:
    if line and (line[-1].color == color or text.isspace()):
        line[-1] = Run(line[-1].text + text, color=line[-1].color)
    elif text:
        line.append(Run(text, color=color))


@cache
def _color_of(kind: object) -> str:
    return next((color for name, color in _COLORS if str(kind).startswith(f"Token.{name}")), "")


@lru_cache(maxsize=128)
def _lexer(language: str) -> Any:
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        return get_lexer_by_name(language, startinline=True)
    except ClassNotFound:
        return None
