"""The stored format. docs/storage.md explains each column."""

APPLICATION_ID = int.from_bytes(b"Ingl", "big")

# Entry N takes a file from version N to version N + 1. Released entries never change.
MIGRATIONS = (
    (
        """CREATE TABLE settings (
            name TEXT PRIMARY KEY,
            value TEXT NOT NULL
        )""",
        """CREATE TABLE chats (
            id TEXT PRIMARY KEY,
            title TEXT NOT NULL,
            created REAL NOT NULL,
            updated REAL NOT NULL,
            pinned INTEGER NOT NULL,
            folder TEXT,
            deleted REAL,
            settings TEXT NOT NULL
        )""",
        """CREATE TABLE messages (
            number INTEGER PRIMARY KEY,
            chat TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
            id TEXT NOT NULL,
            parent TEXT,
            role TEXT NOT NULL,
            created REAL NOT NULL,
            chosen INTEGER NOT NULL,
            ending TEXT NOT NULL,
            details TEXT NOT NULL,
            text TEXT NOT NULL,
            reasoning TEXT NOT NULL,
            UNIQUE (chat, id)
        )""",
        "CREATE INDEX unfinished_messages ON messages (chat) WHERE ending = 'writing'",
        # Apart from their message, so that a long document is not rewritten along with it.
        """CREATE TABLE attachments (
            message INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
            documents TEXT NOT NULL
        )""",
        """CREATE TABLE drafts (
            chat TEXT NOT NULL,
            part TEXT NOT NULL,
            value TEXT NOT NULL,
            PRIMARY KEY (chat, part)
        )""",
        "CREATE VIRTUAL TABLE search USING fts5 (words, tokenize='unicode61 remove_diacritics 2')",
        """CREATE TRIGGER forget_words AFTER DELETE ON messages
            BEGIN DELETE FROM search WHERE rowid = old.number; END""",
        """CREATE TRIGGER forget_draft AFTER DELETE ON chats
            BEGIN DELETE FROM drafts WHERE chat = old.id; END""",
    ),
)
VERSION = len(MIGRATIONS)
