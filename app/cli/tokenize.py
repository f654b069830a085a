"""`ingle tokenize`"""

import argparse
from pathlib import Path

from app.cli import flags
from app.cli.console import print_json


def add_command(commands: flags.Commands) -> None:
    parser = flags.add_command(commands, "tokenize", "Print a file's token ids.", _tokenize)
    parser.add_argument("model", type=Path, metavar="MODEL", help="a GGUF model or vocabulary")
    parser.add_argument("-f", dest="file", type=Path, required=True, help="a UTF-8 text file")
    parser.add_argument("--pre-tokenizer", metavar="NAME", help="for files that do not name theirs")


def _tokenize(arguments: argparse.Namespace) -> None:
    from core.files.model_file import open_model
    from core.text.tokenizer import load_tokenizer

    tokenizer = load_tokenizer(open_model(arguments.model).metadata, arguments.pre_tokenizer)
    print_json(tokenizer.encode(flags.read_text(arguments.file)))
