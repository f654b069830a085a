"""Fetching a checkpoint from Hugging Face into the hub's own cache."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar, cast

import httpx2
import huggingface_hub
from huggingface_hub import HfApi, constants, errors

from core.convert.checkpoint_files import INDEX_NAME, weight_files
from core.convert.config import read_config
from core.errors import Cancelled, IngleError, ModelFileError, NetworkError
from core.progress import Report

_CONFIG = "config.json"
_SMALL_FILES = (
    *("generation_config.json", "tokenizer.json", "tokenizer.model", "tokenizer_config.json"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "chat_template.json"),
    INDEX_NAME,
)
_CONTACT_SECONDS = 8
_NO_CONNECTION = (
    httpx2.TransportError,
    errors.OfflineModeIsEnabled,
    errors.LocalEntryNotFoundError,
)
Result = TypeVar("Result")

constants.HF_HUB_DISABLE_TELEMETRY = True
# Progress and cancelling happen between chunks, and a Xet transfer cannot be cancelled at all.
constants.DOWNLOAD_CHUNK_SIZE = 1 << 18
constants.HF_HUB_DISABLE_XET = True


def download_checkpoint(repository: str, report: Report) -> Path:
    """The checkpoint's folder. Without a network, an earlier whole download serves."""
    try:
        return _Download(repository, report).run()
    except _NO_CONNECTION as error:
        if folder := _cached_checkpoint(repository):
            return folder
        raise NetworkError(
            f"{repository} could not be downloaded, because Hugging Face cannot be reached. "
            "Check the network connection and try again."
        ) from error
    except errors.GatedRepoError as error:
        raise NetworkError(
            f"{repository} is gated. Accept its terms on Hugging Face, and put an access token in "
            "the HF_TOKEN environment variable."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise NetworkError(
            f"{repository} is neither a folder here nor a public repository on Hugging Face."
        ) from error
    except errors.HfHubHTTPError as error:
        raise NetworkError(
            f"Hugging Face refused the download of {repository} with status "
            f"{error.response.status_code}."
        ) from error
    except (httpx2.HTTPError, ValueError) as error:
        raise NetworkError(
            f"{repository} could not be downloaded, because the answer did not come from Hugging "
            "Face. The network may want you to sign in."
        ) from error


def _cached_checkpoint(repository: str) -> Path | None:
    config = huggingface_hub.try_to_load_from_cache(repository, _CONFIG)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    # The weights are fetched last.
    return folder if all(path.is_file() for path in weight_files(folder)) else None


class _Download:
    """The hub's client blocks, so it works on a thread while this one reports and can cancel."""

    def __init__(self, repository: str, report: Report) -> None:
        self._repository = repository
        self._report = report
        self._done = self._total = 0
        self._abandoned = False

    def run(self) -> Path:
        stage = "Contacting Hugging Face"
        info = self._watch(
            stage, lambda: HfApi().model_info(self._repository, timeout=_CONTACT_SECONDS)
        )
        present = {sibling.rfilename for sibling in info.siblings or []}
        if _CONFIG not in present or not present & {INDEX_NAME, "model.safetensors"}:
            raise self._not_a_checkpoint(present)
        folder = self._fetch(stage, _CONFIG, "main").parent
        read_config(folder)  # Refuse a model before gigabytes of it are fetched.
        commit = folder.name
        for name in _SMALL_FILES:
            if name in present:
                self._fetch("Downloading the vocabulary", name, commit)
        weights = weight_files(folder)
        for number, path in enumerate(weights, 1):
            part = f" part {number} of {len(weights)}" if len(weights) > 1 else ""
            self._fetch(f"Downloading{part}", path.name, commit)
        return folder

    def _not_a_checkpoint(self, present: set[str]) -> IngleError:
        if any(name.endswith(".gguf") for name in present):
            return ModelFileError(f"{self._repository} already holds GGUF files: download one.")
        return ModelFileError(f"{self._repository} has no checkpoint in safetensors form.")

    def _fetch(self, stage: str, name: str, revision: str) -> Path:
        def fetch() -> str:
            return huggingface_hub.hf_hub_download(
                self._repository, name, revision=revision, tqdm_class=cast(Any, self._bar)
            )

        return Path(self._watch(stage, fetch))

    def _bar(self, total: int | None, initial: int = 0, **_: Any) -> AbstractContextManager[Any]:
        """To the hub's client, this object is a progress bar."""
        self._done, self._total = initial, total or 0
        return nullcontext(self)

    def update(self, count: int) -> None:
        if self._abandoned:
            raise Cancelled
        self._done += count

    def _watch(self, stage: str, work: Callable[[], Result]) -> Result:
        result: Future[Result] = Future()

        def run() -> None:
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)

        self._done = self._total = 0
        # A daemon, so that a stalled connection never keeps the program from closing.
        threading.Thread(target=run, daemon=True).start()
        try:
            while True:
                finished = wait([result], timeout=0.1).done
                self._report(stage, self._done, self._total)
                if finished:
                    return result.result()
        except BaseException:
            self._abandoned = True
            wait([result], timeout=0.5)  # It then removes its unfinished file.
            raise
