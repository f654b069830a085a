"""A model file made ready to generate."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from core.backend import StopFlag
from core.errors import ModelFileError
from core.files.model_file import open_model
from core.history import History
from core.machine import Machine
from core.options import LoadOptions
from core.placement.choice import choose_plan, require_room
from core.progress import Report
from core.runner import Runner
from core.text.chat_format import ChatFormat
from core.text.tokenizer import load_tokenizer
from core.weights import Floats


class LoadedModel:
    def __init__(
        self,
        path: Path,
        options: LoadOptions,
        machine: Machine,
        kernel_cache: Path,
        stop: StopFlag,
        report: Report,
    ) -> None:
        self.file = open_model(path)
        self.plan = choose_plan(self.file, options, machine)
        require_room(self.plan, machine)
        with ThreadPoolExecutor(1) as pool:
            text = pool.submit(self._load_text, options)

            def report_unless_text_failed(stage: str, done: int, total: int) -> None:
                if text.done():
                    text.result()
                report(stage, done, total)

            self.runner = Runner(self.plan, kernel_cache, stop, report_unless_text_failed)
            if error := text.exception():
                self.runner.close()
                raise error
        self.history = History(self.runner, options.batch)

    def _load_text(self, options: LoadOptions) -> None:
        self.tokenizer = load_tokenizer(self.file.metadata, options.pre_tokenizer)
        if self.tokenizer.size > self.plan.logits.width:
            raise ModelFileError(
                f"{self.file.path.name} is damaged: its vocabulary has {self.tokenizer.size:,} "
                f"tokens, but its weights know {self.plan.logits.width:,}."
            )
        banned = np.ravel(self.file.metadata.get("tokenizer.ggml.suppress_tokens", ()))
        self._banned = np.intersect1d(banned, np.arange(self.tokenizer.size)).astype(np.intp)
        self.chat_format = ChatFormat(self.file.metadata, self.tokenizer)

    @property
    def context(self) -> int:
        return self.plan.capacity.context

    def next_logits(self) -> Floats:
        """Of the predicted token, without what the model's publisher says it must never write."""
        logits = self.runner.logits()[0, : self.tokenizer.size]
        logits[self._banned] = -np.inf
        return logits

    def close(self) -> None:
        self.runner.close()
