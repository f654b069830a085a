"""Opens the chats file, and turns SQLite's failures into plain words."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from app.paths import data_folder
from app.storage import schema
from core.errors import IngleError


class StorageError(IngleError):
    """The chats file could not be read or written."""


class DamagedError(StorageError):
    """The chats file is not a sound database of ours."""


def database_path() -> Path:
    return data_folder() / "ingle.sqlite3"


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def damage_note(path: Path) -> Path:
    """Exists once damage was met, so that the next start checks the whole file."""
    return path.with_name(f"{path.name}-suspect")


def damaged(path: Path) -> DamagedError:
    with suppress(OSError):
        damage_note(path).touch()
    return DamagedError(
        f"The chats file {path} is damaged. Ingle offers its last backup when the window opens."
    )


@contextmanager
def plain_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except msgspec.DecodeError as error:
        raise damaged(path) from error
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise damaged(path) from error
        if code == sqlite3.SQLITE_FULL:
            cause = "the disk is full. Free some space and try again"
        elif code == sqlite3.SQLITE_BUSY:
            cause = "another program is holding it"
        elif code == sqlite3.SQLITE_IOERR:
            cause = "the disk is full or failing"
        else:
            cause = str(error)
        raise StorageError(
            f"Ingle could not use {path}: {cause}. What was saved before is safe."
        ) from error


class Database:
    """One connection, which threads take turns to use."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or database_path()
        self._lock = threading.RLock()
        try:
            if not self.path.exists():
                # SQLite gives its side files the permissions of this one.
                self.path.touch(mode=0o600)
        except OSError as error:
            raise StorageError(f"Ingle could not create {self.path}: {error.strerror}.") from error
        with plain_errors(self.path):
            self._connection = sqlite3.connect(
                self.path, isolation_level=None, check_same_thread=False
            )
        try:
            self._prepare()
        except StorageError:
            self._connection.close()
            raise

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock, plain_errors(self.path):
            yield self._connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction: all of it is stored, or none. One inside another joins it."""
        with self.reading() as connection:
            if connection.in_transaction:
                yield connection
                return
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield connection

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _prepare(self) -> None:
        with self.reading() as connection:
            version = self._checked_version(connection)
            connection.execute("PRAGMA journal_mode = WAL")
            # In WAL mode this survives any crash of ours, and never waits for the disk to commit.
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA secure_delete = ON")
        if version == schema.VERSION:
            return
        with self.writing() as connection:
            # Asked again, because another process may have migrated the file meanwhile.
            for migration in schema.MIGRATIONS[self._checked_version(connection) :]:
                for statement in migration:
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {schema.VERSION}")

    def _checked_version(self, connection: sqlite3.Connection) -> int:
        version, owner, tables = connection.execute(
            "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if tables and owner != schema.APPLICATION_ID:
            raise damaged(self.path)
        # A fresh file in place of a lost one would in time push its backups out.
        if not tables and any(self.path.parent.glob("backups/*.sqlite3")):
            raise damaged(self.path)
        if version > schema.VERSION:
            raise StorageError(
                f"The chats file {self.path} was saved by a newer version of Ingle. "
                "Update Ingle to open it. Nothing was changed."
            )
        return int(version)
