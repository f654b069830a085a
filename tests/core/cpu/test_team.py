import sys
import threading
import time
from itertools import pairwise

import numpy as np
import pytest

from core import ops
from core.backend import Device, Step
from core.cpu.backend import tiers
from core.synthetic import random_matrix
from core.weights import WeightType


def chain(rng, length, width=256):
    """Each product reads the one before, so a job that starts early spoils all the rest."""
    linear = ops.Linear(random_matrix(WeightType.Q4_K, (width, width), rng))
    values = [ops.Value(width) for _ in range(length + 1)]
    return [ops.Project((out,), x, (linear,)) for x, out in pairwise(values)]


@pytest.mark.parametrize("tokens", [1, 40])
def test_more_threads_than_cores_give_the_bits_of_one(cpu_trial, rng, tokens):
    products = chain(rng, 30)
    alone, crowd = cpu_trial(*products, threads=1), cpu_trial(*products, threads=17)
    last = products[-1].out[0]
    for _ in range(20):
        given = alone.random_inputs(tokens, rng)
        wanted = alone.run(Step(tokens), given)[last]
        assert np.isfinite(wanted).all()
        np.testing.assert_array_equal(crowd.run(Step(tokens), given)[last], wanted)


def test_back_ends_of_every_tier_run_side_by_side(cpu_trial, rng):
    products = chain(rng, 2)
    trials = [cpu_trial(*products, tier=tier) for tier in tiers(Device("cpu"))]
    for trial in trials * 2:
        assert trial.problems(Step(3), trial.random_inputs(3, rng)) == []


def is_asleep(thread):
    return sys._current_frames()[thread.ident].f_code.co_name == "wait"


def test_idle_threads_sleep_wake_and_end(cpu_trial, rng):
    others = set(threading.enumerate())
    trial = cpu_trial(*chain(rng, 2), threads=4)
    helpers = set(threading.enumerate()) - others
    assert len(helpers) == 3
    for _ in range(2):
        assert trial.problems(Step(1), trial.random_inputs(1, rng)) == []
        deadline = time.monotonic() + 5
        while not all(map(is_asleep, helpers)):
            assert time.monotonic() < deadline
            time.sleep(0.01)
    trial.close()
    assert not any(thread.is_alive() for thread in helpers)


def test_spared_threads_sleep_while_the_others_do_everything(cpu_trial, rng):
    products, others = chain(rng, 30), set(threading.enumerate())
    crowd = cpu_trial(*products, threads=5)
    helpers = set(threading.enumerate()) - others
    given, last = crowd.random_inputs(40, rng), products[-1].out[0]
    wanted = cpu_trial(*products, threads=1).run(Step(40), given)[last]
    for spared in [0, 3, 0, 4, 1, 9] * 5:
        got = crowd.run(Step(40, spared_threads=spared), given)[last]
        np.testing.assert_array_equal(got, wanted)
    deadline = time.monotonic() + 5
    while sum(map(is_asleep, helpers)) < 4:
        assert time.monotonic() < deadline
        crowd.backend.run(crowd.segment, Step(40, spared_threads=4))


def test_the_stop_flag_ends_only_long_steps(cpu_trial, rng):
    products = chain(rng, 2)
    trial, last = cpu_trial(*products), products[-1].out[0]
    trial.stop[0] = 1
    assert np.isnan(trial.run(Step(9), trial.random_inputs(9, rng))[last]).all()
    assert trial.problems(Step(8), trial.random_inputs(8, rng)) == []
    trial.stop[0] = 0
    assert trial.problems(Step(9), trial.random_inputs(9, rng)) == []


def test_the_stop_flag_is_seen_within_a_job(cpu_trial, rng):
    matrix = random_matrix(WeightType.Q4_K, (8192, 8192), rng)
    product = ops.Project((ops.Value(8192),), ops.Value(8192), (ops.Linear(matrix),))
    trial = cpu_trial(product, batch=1024)
    result = trial.backend.read(product.out[0], 1024)
    result[:] = np.nan
    running = threading.Thread(target=trial.backend.run, args=(trial.segment, Step(1024)))
    running.start()
    while np.isnan(result[0, 0]) and running.is_alive():
        time.sleep(0.001)
    trial.stop[0] = 1
    running.join()
    assert 0 < np.isfinite(result).mean() < 1


def test_the_callers_arithmetic_is_left_as_it_was(cpu_trial, rng):
    trial = cpu_trial(*chain(rng, 1))
    trial.run(Step(1), trial.random_inputs(1, rng))
    assert np.float32(1e-38) / np.float32(100) > 0
