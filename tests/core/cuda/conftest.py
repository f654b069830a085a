import numpy as np
import pytest

from tests.devices import parametrize_devices


def pytest_generate_tests(metafunc):
    if "card" in metafunc.fixturenames:
        parametrize_devices(metafunc)


@pytest.fixture
def card(device):
    if device.kind != "cuda":
        pytest.skip("not a GPU")
    return device


@pytest.fixture
def rng():
    return np.random.default_rng(7)
