"""`ingle doctor`"""

import argparse

from app.cli import flags
from app.cli.console import outcome, print_json
from app.engine_client import Engine
from core import protocol


def add_command(commands: flags.Commands) -> None:
    summary = "Describe this computer and check Ingle's kernels on it."
    parser = flags.add_command(commands, "doctor", summary, _doctor)
    parser.add_argument(
        "--every-type", action="store_true", help="check all weight types (minutes)"
    )
    parser.add_argument("--json", action="store_true")


def _doctor(arguments: argparse.Namespace) -> int:
    from app.machine_report import MachineReport

    with Engine() as engine:
        job = engine.submit(protocol.CheckDevices(arguments.every_type))
        report = MachineReport.gather(outcome(job, protocol.DevicesChecked))
    if arguments.json:
        print_json(report)
    else:
        print(report.text())
    return int(any(check.tier is None for check in report.checks))
