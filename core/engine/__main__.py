import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # The pipes move off the standard descriptors: a library that prints would corrupt the one,
    # and on Windows loading a DLL can hang while a thread is reading the other.
    requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # Ctrl+C reaches the whole process group, and means "stop the reply" to the parent.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # NumPy's own threads would only compete with the kernels'.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

    from core.engine.server import Server

    Server(requests, responses, Path(sys.argv[1])).serve()


if __name__ == "__main__":
    main()
