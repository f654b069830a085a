"""`ingle pull`"""

import argparse
import sys

from app.cli import flags
from app.cli.console import progress_line, show
from app.hub.names import parse_source, printable
from core.errors import IngleError


def add_command(commands: flags.Commands) -> None:
    summary = "Download a GGUF model from Hugging Face, or resume its download."
    parser = flags.add_command(commands, "pull", summary, _pull)
    parser.add_argument(
        "source", metavar="REPOSITORY[:TYPE]", help="such as owner/name:Q4_K_M, or a file's page"
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--list", action="store_true", help="only list the repository's models")
    instead.add_argument("--check", action="store_true", help="only say whether it runs and fits")
    instead.add_argument("--anyway", action="store_true", help="download what will not run here")
    instead.add_argument("--discard", action="store_true", help="remove its unfinished downloads")


def _pull(arguments: argparse.Namespace) -> None:
    source = parse_source(arguments.source)
    if not source:
        raise IngleError(f"{arguments.source!r} is not of the form OWNER/NAME[:TYPE].")
    repository, wanted = source
    if arguments.list:
        _list(repository)
    elif arguments.discard:
        _discard(repository, wanted)
    else:
        _download(repository, wanted, arguments)


def _download(repository: str, wanted: str, arguments: argparse.Namespace) -> None:
    from app.hub import downloads
    from app.hub.access import connect_as_stored
    from app.models.library import LibraryModel

    hub = connect_as_stored()
    with progress_line() as report:
        offer = downloads.find_offer(hub, repository, wanted, report)
        summary = downloads.judge(hub, offer, downloads.reading_header(report))
    verdict = f"{offer.name}  ({offer.facts} · {LibraryModel(summary, offer.name).verdict})"
    show(verdict, sys.stdout if arguments.check else sys.stderr)
    if not arguments.anyway:
        if summary.problem:
            raise IngleError(printable(summary.problem))
        if summary.fit == "too large":
            raise IngleError("It is too large for this computer's memory. Choose a smaller type.")
    if not arguments.check:
        with progress_line() as report:
            path = downloads.fetch(hub, offer, report)
        show(str(path))


def _list(repository: str) -> None:
    from app.hub.access import connect_as_stored
    from app.hub.offers import choose, offers_among

    offers = offers_among(connect_as_stored().files(repository, lambda: None))
    usual = choose(offers, repository, "")
    for offer in offers:
        show(f"{offer.name}  ({offer.facts}{' · the default' if offer is usual else ''})")


def _discard(repository: str, wanted: str) -> None:
    from app.hub.downloads import unfinished

    found = [
        download
        for download in unfinished()
        if download.repository == repository and wanted.lower() in printable(download.file).lower()
    ]
    if not found:
        raise IngleError(f"No such download from {repository} is unfinished.")
    for download in found:
        download.discard()
        show(f"Discarded {download.name}.")
