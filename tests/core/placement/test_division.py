import numpy as np
import pytest

from core.backend import Device, Streamed
from core.ops import Activation, Value
from core.placement.division import Division, Rates
from core.weights import WeightType
from tests.core.test_ops import experts

VISITS = [1, 0, 50, 2, 200, 0, 100, 20]


def taken(read, multiply, fetch, visits=VISITS, lead=0, locked=True):
    """The rates are for a whole expert."""
    kind = WeightType.F32
    op = experts(kind, kind, 32, 32, len(visits), 1, np.random.default_rng(0), Activation.SILU)
    weights = 3 * 32 * 32
    rates = Rates(read / (4 * weights), multiply / weights, fetch / (4 * weights))
    scores = np.eye(len(visits), dtype=np.float32).repeat(visits, axis=0)
    division = Division(op, Value(len(visits)), Value(len(visits)), Device("cuda"), rates, 0)
    return np.flatnonzero(
        division.choose(scores, Streamed(locked=locked, lead=(0, lead))) > 0
    ).tolist()


@pytest.mark.parametrize(
    ("fetch", "wanted"), [(1000, []), (150, [4]), (50, [4, 6]), (15, [2, 4, 6]), (1, [2, 4, 6, 7])]
)
def test_the_gpu_takes_as_many_of_the_busiest_as_arrive_in_time(fetch, wanted):
    assert taken(read=5, multiply=1, fetch=fetch) == wanted


def test_fewer_experts_cross_if_the_cpu_must_copy_them():
    assert taken(read=5, multiply=1, fetch=110) == [4, 6]
    assert taken(read=5, multiply=1, fetch=110, locked=False) == [4]


def test_nothing_crosses_while_the_cpu_waits_only_for_memory():
    assert taken(read=300, multiply=1, fetch=1) == []


def test_experts_that_were_fetched_ahead_cost_nothing():
    assert taken(read=5, multiply=1, fetch=150, lead=0.4 / sum(VISITS)) == [0, 1, 2, 4]


def test_a_long_step_is_judged_by_a_sample():
    assert taken(read=50, multiply=1, fetch=500, visits=[10 * n for n in VISITS]) == [4, 6]
