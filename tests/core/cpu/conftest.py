import numpy as np
import pytest

from core.backend import Capacity, Device
from core.trial import Trial


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.fixture
def cpu_trial(test_cache):
    opened = []

    def start(*tried, tier=None, threads=2, batch=64):
        device = Device("cpu", tier=tier, threads=threads)
        opened.append(Trial(device, tried, Capacity(1024, batch), test_cache))
        return opened[-1]

    yield start
    for each in opened:
        each.close()
