"""`ingle convert`"""

import argparse
import signal
from pathlib import Path

from app.cli import flags
from app.cli.console import progress_line
from app.wording import size_in_words
from core.convert import TARGET_TYPES, convert


def add_command(commands: flags.Commands) -> None:
    summary = "Make a GGUF from a Hugging Face checkpoint or another GGUF."
    parser = flags.add_command(commands, "convert", summary, _convert)
    parser.add_argument("source", metavar="SOURCE", help="a folder, a repository or a GGUF")
    parser.add_argument("out", type=Path, metavar="OUT.gguf")
    parser.add_argument("--type", type=str.upper, choices=TARGET_TYPES, required=True)


def _convert(arguments: argparse.Namespace) -> None:
    from app.hub.access import connect_as_stored

    # Raising lets a terminated conversion remove its half-written file.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with progress_line() as report:
        convert(arguments.source, arguments.out, arguments.type, report, connect_as_stored)
    print(f"Wrote {arguments.out} ({size_in_words(arguments.out.stat().st_size)}).")
