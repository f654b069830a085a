"""The devices and kernel tiers that this machine can test."""

from functools import cache

import pytest

from core.backend import Device
from core.backends import tiers
from core.errors import DeviceError


@cache
def _every_tier(kind):
    try:
        return [Device(kind, tier=tier, threads=3) for tier in tiers(Device(kind))]
    except DeviceError:
        if kind == "cpu":
            raise
        return []


def parametrize_devices(metafunc, variants=None, name=None, every_tier=True):
    """Run a test on every tier, or on the best of each back end. The everyday sample deals the
    variants out over a back end's tiers; `--full` gives every tier all of them."""
    full = metafunc.config.getoption("full")
    cases = []
    for kind in metafunc.config.getoption("devices").split(","):
        devices = _every_tier(kind)[: None if every_tier or full else 1]
        for number, device in enumerate(devices):
            label = f"{kind}-{device.tier}"
            if variants is None:
                cases.append(pytest.param(device, id=label))
                continue
            mine = variants if full else list(variants)[number :: len(devices)]
            cases += [pytest.param(device, v, id=f"{label}-{getattr(v, 'name', v)}") for v in mine]
    metafunc.parametrize(["device", name] if name else "device", cases)
