"""`ingle plan`"""

import argparse
from dataclasses import asdict

from app.cli import flags
from app.cli.console import print_json
from app.wording import plural, size_in_words


def add_command(commands: flags.Commands) -> None:
    summary = "Show what would go on which device, without loading."
    parser = flags.add_command(commands, "plan", summary, _plan)
    parser.add_argument("--json", action="store_true")
    flags.add_model(parser)


def _plan(arguments: argparse.Namespace) -> None:
    from core.files.model_file import open_model
    from core.machine import survey
    from core.placement.choice import choose_plan, excess

    model, machine = flags.given_model(arguments), survey()
    plan = choose_plan(open_model(model.path), model.options, machine)
    over = excess(plan, machine)
    if arguments.json:
        devices = [
            {"device": device.name, "layers": plan.layer_devices.count(device), **asdict(size)}
            for device, size in plan.footprints.items()
        ]
        print_json({"context": plan.capacity.context, "devices": devices, "excess": over})
        return
    print(f"Context of {plural(plan.capacity.context, 'token')}")
    for device, size in plan.footprints.items():
        parts = ", ".join(f"{name} {size_in_words(each)}" for name, each in asdict(size).items())
        layers = plural(plan.layer_devices.count(device), "layer")
        print(f"{device.name}: {layers}, {size_in_words(size.total)} ({parts})")
    for name, too_much in over.items():
        print(f"{name} is {size_in_words(too_much)} short of free memory.")
