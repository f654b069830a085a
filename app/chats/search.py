"""Full-text search over all chats, also in scripts that put no spaces between words."""

import re
import unicodedata
from contextlib import closing

from msgspec import Struct

from app.storage.database import Database

# Thai and Lao, Myanmar, Khmer, kana, Han and Hangul. Each character is indexed as a word of its
# own and looked up in phrases, which finds words of any length.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff"
    "\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff])"
)
_SNIPPET_BEFORE, _SNIPPET_AFTER = 16, 80


class Hit(Struct, frozen=True):
    chat: str
    message: str | None
    """None if only the title matches."""
    snippet: str


def indexed_words(text: str) -> str:
    if text.isascii():
        return text
    return _UNSPACED.sub(r" \1 ", unicodedata.normalize("NFKC", text))


def search(database: Database, query: str, limit: int = 50) -> list[Hit]:
    """Chats outside the bin with every word in their title or in one message; newest first."""
    words = query.replace("\0", " ").casefold().split()
    if not words:
        return []
    # Quoted, so that nothing typed is query syntax. The last word may be unfinished.
    phrases = (indexed_words(word).replace('"', '""') for word in query.replace("\0", " ").split())
    match = " ".join(f'"{phrase}"' for phrase in phrases) + ("*" if len(words[-1]) > 1 else "")
    with database.reading() as connection:
        titles = dict(
            connection.execute(
                "SELECT id, title FROM chats WHERE deleted IS NULL ORDER BY updated DESC"
            )
        )
        hits = {
            chat: Hit(chat, None, "")
            for chat, title in titles.items()
            if all(word in title.casefold() for word in words)
        }
        newest: dict[str, int] = {}
        rows = connection.execute(
            "SELECT chat, number FROM search JOIN messages ON number = search.rowid "
            "WHERE search MATCH ? ORDER BY search.rowid DESC",
            (match,),
        )
        with closing(rows):
            for chat, number in rows:
                if chat not in newest and chat in titles:
                    newest[chat] = number
                    if len(newest) == limit:
                        break
        for chat, number in newest.items():
            message, text = connection.execute(
                "SELECT id, text FROM messages WHERE number = ?", (number,)
            ).fetchone()
            hits[chat] = Hit(chat, message, _snippet(text, query.split()[0]))
    return list(hits.values())[:limit]


def _snippet(text: str, word: str) -> str:
    found = re.search(re.escape(word), text, re.IGNORECASE)
    start = max(0, found.start() - _SNIPPET_BEFORE) if found else 0
    if found and start:
        start = max(start, text.find(" ", start, found.start()) + 1)
    snippet = " ".join(text[start : start + _SNIPPET_BEFORE + _SNIPPET_AFTER].split())
    return "…" + snippet if start else snippet
