"""Where Ingle keeps things: under INGLE_HOME if that is set, else where the system says."""

import os
from pathlib import Path

import platformdirs


def _folder(under_home: str, default: Path) -> Path:
    home = os.environ.get("INGLE_HOME")
    folder = Path(home).expanduser().absolute() / under_home if home else default
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def data_folder() -> Path:
    """Chats and settings."""
    return _folder("", platformdirs.user_data_path("Ingle", appauthor=False))


def models_folder() -> Path:
    folder = data_folder() / "models"
    folder.mkdir(exist_ok=True)
    return folder


def cache_folder() -> Path:
    """Whatever can be made again: compiled kernels, self-check results, the engine's log."""
    return _folder("cache", platformdirs.user_cache_path("Ingle", appauthor=False))
