"""Fetching a checkpoint from Hugging Face into the hub's own cache."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from huggingface_hub import constants, try_to_load_from_cache
from huggingface_hub.file_download import repo_folder_name

from core.convert.checkpoint_files import INDEX_NAME, weight_files
from core.convert.config import read_config
from core.errors import ModelFileError, NetworkError
from core.hub.client import Hub
from core.hub.refusals import Unreachable
from core.hub.transfer import claimed, download
from core.progress import Report
from core.whole_file import written_whole

_CONFIG = "config.json"
_SMALL_FILES = (
    *("generation_config.json", "tokenizer.json", "tokenizer.model", "tokenizer_config.json"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "chat_template.json"),
    INDEX_NAME,
)


def download_checkpoint(hub: Hub, repository: str, report: Report) -> Path:
    """The checkpoint's folder. Without a network, an earlier whole download serves."""
    try:
        return _download(hub, repository, report)
    except NetworkError as error:
        offline = isinstance(error, Unreachable) or constants.is_offline_mode()
        if offline and (folder := _cached_checkpoint(repository)):
            return folder
        raise


def _cached_checkpoint(repository: str) -> Path | None:
    config = try_to_load_from_cache(repository, _CONFIG)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    return folder if all(path.is_file() for path in weight_files(folder)) else None


def _download(hub: Hub, repository: str, report: Report) -> Path:
    listed = hub.files(repository, partial(report, "Contacting Hugging Face", 0, 0))
    files = {file.path: file for file in listed}
    if _CONFIG not in files or not files.keys() & {INDEX_NAME, "model.safetensors"}:
        if any(name.endswith(".gguf") for name in files):
            raise ModelFileError(f"{repository} already holds GGUF files: `ingle pull` gets one.")
        raise ModelFileError(f"{repository} has no checkpoint in safetensors form.")
    cache = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repository, repo_type="model"))
    commit = files[_CONFIG].commit
    folder, staging = cache / "snapshots" / commit, cache / "blobs" / "ingle"

    def fetch(names: Iterable[str], report: Report) -> None:
        absent = {folder / name: files[name] for name in names if not (folder / name).is_file()}
        download(hub, absent, staging, report)

    def report_vocabulary(stage: str, done: int, total: int) -> None:
        report("Downloading the vocabulary", 0, 0)

    with claimed(staging, repository):
        fetch([_CONFIG], report_vocabulary)
        read_config(folder)  # Refuse a model before gigabytes of it are fetched.
        fetch(files.keys() & _SMALL_FILES, report_vocabulary)
        weights = [path.name for path in weight_files(folder)]
        if absent := set(weights) - files.keys():
            raise ModelFileError(f"{repository} lacks {min(absent)!r:.100}, which its index names.")
        fetch(weights, report)
        (cache / "refs").mkdir(exist_ok=True)
        with written_whole(cache / "refs" / "main") as reference:
            reference.write(commit.encode())
    return folder
