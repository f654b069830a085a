"""`ingle perplexity`"""

import argparse
from pathlib import Path
from typing import Annotated

import msgspec

from app.cli import flags
from app.cli.console import run_once
from core import protocol
from core.errors import IngleError

_Id = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


def add_command(commands: flags.Commands) -> None:
    summary = "Measure how well a model predicts a text."
    parser = flags.add_command(commands, "perplexity", summary, _perplexity)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("-f", dest="file", type=Path, help="a UTF-8 text file")
    source.add_argument("--ids", type=Path, metavar="FILE", help="a JSON array of token ids")
    parser.add_argument(
        "--save-logits", type=Path, metavar="OUT.npy", help="float32 [tokens, vocabulary]"
    )
    flags.add_model(parser)


def _read_ids(path: Path) -> list[int]:
    try:
        return msgspec.json.decode(flags.read_text(path), type=list[_Id])
    except msgspec.DecodeError as error:
        raise IngleError(f"{path} is not a JSON array of token ids: {error}.") from None


def _perplexity(arguments: argparse.Namespace) -> None:
    source, out = arguments.file or arguments.ids, arguments.save_logits
    tokens = flags.read_text(source) if arguments.file else _read_ids(source)
    if out and out.resolve() in (source.resolve(), arguments.model.resolve()):
        raise IngleError(f"The logits would overwrite {out}. Give them another name.")
    work = protocol.Score(tokens, str(out.absolute()) if out else None)
    scored = run_once(flags.given_model(arguments), work, protocol.Scored)
    print(f"Perplexity {scored.perplexity:.4f} over {scored.tokens} tokens")
