"""`ingle chats`"""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from app.chats.exporting import FORMATS, export_chats
from app.chats.store import ChatStore
from app.cli import flags
from app.cli.console import print_json, progress_line, show
from app.storage.database import Database
from core.errors import IngleError


def add_command(commands: flags.Commands) -> None:
    summary = "List, import or export the window's chats."
    parser = commands.add_parser("chats", help=summary, description=summary)
    actions = parser.add_subparsers(metavar="ACTION", prog="ingle chats", required=True)
    listing = flags.add_command(actions, "list", "List the chats outside the bin.", _list)
    listing.add_argument("--json", action="store_true")
    summary = "Add chats from Ingle, ChatGPT, LM Studio, Jan or SillyTavern."
    importing = flags.add_command(actions, "import", summary, _import)
    importing.add_argument("path", type=Path, metavar="PATH", help="a file, a ZIP or a folder")
    exporting = flags.add_command(actions, "export", "Write all chats to one file.", _export)
    exporting.add_argument("out", type=Path, metavar="OUT")
    exporting.add_argument("--format", choices=FORMATS, default="json")


@contextmanager
def _store() -> Iterator[ChatStore]:
    with closing(Database()) as database:
        yield ChatStore(database)


def _list(arguments: argparse.Namespace) -> None:
    with _store() as store:
        chats = [chat for chat in store.chats() if chat.deleted is None]
    if arguments.json:
        fields = ("id", "title", "created", "updated", "pinned", "folder")
        print_json([{field: getattr(chat, field) for field in fields} for chat in chats])
        return
    for chat in chats:
        show(f"{chat.id}  {' '.join(chat.title.split())}")


def _import(arguments: argparse.Namespace) -> None:
    from app.chats.importing import import_chats

    with _store() as store, progress_line() as report:
        result = import_chats(store, arguments.path, report)
    if result.problems:
        raise IngleError(result.summary())
    show(result.summary())


def _export(arguments: argparse.Namespace) -> None:
    with _store() as store:
        export_chats(store, store.chats(), arguments.out, arguments.format)
    show(f"Wrote {arguments.out}.")
