"""`ingle models`"""

import argparse
from contextlib import closing

from app.cli import flags
from app.cli.console import print_json, show


def add_command(commands: flags.Commands) -> None:
    summary = "List the models on this computer, other apps' too."
    flags.add_command(commands, "models", summary, _list).add_argument(
        "--json", action="store_true"
    )


def _list(arguments: argparse.Namespace) -> None:
    from app.models.library import scan
    from app.settings import SettingsStore
    from app.storage.database import Database

    with closing(Database()) as database:
        models = scan(SettingsStore(database).current.model_places).models
    if arguments.json:
        fields = ("parameters", "type", "file_bytes", "fit", "problem")
        print_json(
            [
                {"name": model.name, "path": str(model.path), "source": model.source}
                | {field: getattr(model.summary, field) for field in fields}
                for model in models
            ]
        )
        return
    for model in models:
        facts = " · ".join(filter(None, (model.facts, model.summary.problem or model.verdict)))
        show(f"{model.name}  ({facts})\n  {model.path}")
