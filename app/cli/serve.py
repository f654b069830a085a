"""`ingle serve`: the API server without the window."""

import argparse
import os
import signal
import sys
import time
from contextlib import closing, suppress

import msgspec

from app.api.options import Serving
from app.cli import flags
from app.cli.console import model_host, outcome, show
from core import protocol
from core.errors import IngleError
from core.options import Sampling

_KEY_VARIABLE = "INGLE_API_KEY"


def add_command(commands: flags.Commands) -> None:
    summary = "Serve a model to other programs, with OpenAI's and KoboldCpp's API."
    parser = flags.add_command(commands, "serve", summary, _serve)
    words = f"the key that requests must carry; {_KEY_VARIABLE} hides it from other users"
    parser.add_argument("--api-key", metavar="KEY", help=words)
    flags.add_settings(parser, Serving, "serving")
    flags.add_settings(parser, Sampling, "sampling, where a request does not say")
    flags.add_model(parser)


def _serve(arguments: argparse.Namespace) -> None:
    from app.api.jobs import Served
    from app.api.server import ApiServer, KeyNeededError

    sampling = msgspec.structs.asdict(flags.given_settings(arguments, Sampling()))
    given = {name: value for name, value in sampling.items() if name in arguments}
    served = Served(flags.given_model(arguments), given)
    options = flags.given_settings(arguments, Serving())
    key = arguments.api_key or os.environ.get(_KEY_VARIABLE)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with model_host() as host, suppress(KeyboardInterrupt):
        try:
            server = ApiServer(host, lambda: served, options, key)
        except KeyNeededError as error:
            raise IngleError(f"{error} Give one with --api-key or {_KEY_VARIABLE}.") from None
        with closing(server):
            outcome(host.run(served.choice), protocol.Loaded)
            show(f"Serving {served.name}. Ctrl+C stops it.", sys.stderr)
            show(server.url)
            while server.alive:
                time.sleep(1)
            raise IngleError("The server stopped by itself.")
