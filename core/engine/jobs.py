"""What the engine does for each kind of request."""

import os
from pathlib import Path

from core import protocol
from core.backend import StopFlag
from core.errors import IngleError
from core.families import trained_context
from core.generation import Emit, generate
from core.loaded_model import LoadedModel
from core.machine import Machine, survey
from core.placement.choice import gpu_layer_count
from core.placement.plan import Plan
from core.progress import Report
from core.scoring import score
from core.self_check import check_devices
from core.summary import recommended_sampling
from core.timing import bench


def _survey_for_cuda() -> Machine:
    """CUDA would number the cards its own way; show it ours, in our order."""
    machine = survey()
    if machine.gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.uuid for gpu in machine.gpus)
    return machine


def _shares(plan: Plan, machine: Machine) -> list[protocol.DeviceShare]:
    return [
        protocol.DeviceShare(
            device.name,
            machine.gpus[device.index].name if device.kind == "cuda" else machine.cpu_name,
            plan.layer_devices.count(device),
            footprint.total,
        )
        for device, footprint in plan.footprints.items()
    ]


class Jobs:
    def __init__(self, cache: Path, stop: StopFlag) -> None:
        self._kernel_cache = cache / "kernels"
        self._stop = stop
        self._loaded: LoadedModel | None = None

    @property
    def _model(self) -> LoadedModel:
        if not self._loaded:
            raise IngleError("No model is loaded.")
        return self._loaded

    def run(self, work: protocol.Work, emit: Emit, report: Report) -> protocol.Event:
        match work:
            case protocol.Load():
                return self._load(work, emit, report)
            case protocol.Generate():
                return generate(self._model, work, emit, report)
            case protocol.CountTokens():
                return protocol.Counted(len(self._model.tokenizer.encode(work.text)))
            case protocol.Score():
                return score(self._model, work, report)
            case protocol.Bench():
                return bench(self._model.history, work, report)
            case protocol.CheckDevices():
                return check_devices(_survey_for_cuda(), self._kernel_cache, report)

    def _load(self, work: protocol.Load, emit: Emit, report: Report) -> protocol.Loaded:
        if self._loaded:
            self._loaded.close()
            self._loaded = None
        machine = _survey_for_cuda()
        path, options = Path(work.path), work.options
        model = LoadedModel(path, options, machine, self._kernel_cache, self._stop, report)
        self._loaded = model
        trained = trained_context(model.file)
        wanted_gpu = options.devices is None and options.gpu_layers != 0
        if wanted_gpu and machine.driver and not gpu_layer_count(model.plan):
            cause = machine.gpu_problem or "The GPU has too little free memory."
            emit(protocol.Notice(f"The model runs on the CPU. {cause}"))
        if model.context > trained:
            text = f"Replies may get worse past the {trained:,} tokens that the model was made for."
            emit(protocol.Notice(text))
        if model.chat_format.notice:
            emit(protocol.Notice(model.chat_format.notice))
        return protocol.Loaded(
            model.context,
            trained,
            _shares(model.plan, machine),
            model.chat_format.can_switch_thinking,
            recommended_sampling(model.file),
        )
