import sys
from pathlib import Path

from core.child_process import take_pipes


def main() -> None:
    requests, responses = take_pipes()

    from core.engine.server import Server

    Server(requests, responses, Path(sys.argv[1])).serve()


if __name__ == "__main__":
    main()
