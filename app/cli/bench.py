"""`ingle bench`"""

import argparse
from statistics import fmean, pstdev
from typing import Annotated

from msgspec import Meta

from app.cli import flags
from app.cli.console import print_json, run_once
from core import protocol
from core.options import Count


def add_command(commands: flags.Commands) -> None:
    parser = flags.add_command(commands, "bench", "Measure speed in tokens a second.", _bench)
    tokens = flags.parsed_as(Annotated[int, Meta(ge=0, le=2**22)])
    parser.add_argument("-p", type=tokens, default=512, help="prompt tokens; 0 skips the test")
    parser.add_argument("-n", type=tokens, default=128, help="generated tokens; 0 skips the test")
    parser.add_argument("-d", type=tokens, default=0, help="tokens already in the context")
    parser.add_argument("-r", type=flags.parsed_as(Count), default=5, help="repeats")
    parser.add_argument("--json", action="store_true")
    flags.add_model(parser)


def _bench(arguments: argparse.Namespace) -> None:
    context = arguments.d + max(arguments.p, arguments.n, 1)
    model = flags.given_model(arguments, context=context, speculation="off")
    work = protocol.Bench(arguments.p, arguments.n, arguments.d, arguments.r)
    benched = run_once(model, work, protocol.Benched)
    tests = {"pp": benched.prompt_tps, "tg": benched.generate_tps}
    if arguments.json:
        print_json(
            {name: round(fmean(rates), 2) if rates else None for name, rates in tests.items()}
        )
        return
    depth = f" at depth {arguments.d}" if arguments.d else ""
    for (name, rates), count in zip(tests.items(), (arguments.p, arguments.n), strict=True):
        if rates:
            print(f"{name}{count}{depth}: {fmean(rates):,.1f} ± {pstdev(rates):,.1f} tokens/s")
