import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.errors import DeviceError
from core.options import Sampling
from core.sampling import Sampler, candidates

OFF = {"top_k": 0, "top_p": 1.0, "min_p": 0.0}


def by_definition(logits, settings):
    ids = sorted(range(len(logits)), key=lambda token: -logits[token])[: settings.top_k or None]
    chances = np.exp(logits[ids].astype(np.float64))
    chances /= chances.sum()
    before = np.cumsum(chances) - chances
    return {
        token
        for token, chance, earlier in zip(ids, chances, before, strict=True)
        if (earlier < settings.top_p or settings.top_p == 1 or token == ids[0])
        and chance >= settings.min_p * chances[0]
    }


@given(
    size=st.sampled_from([1, 5, 1023, 1024, 5003]),
    spread=st.sampled_from([0.1, 2, 8]),
    top_k=st.sampled_from([0, 1, 40, 1000]),
    top_p=st.sampled_from([0, 0.3, 0.95, 1]),
    min_p=st.sampled_from([0, 0.05, 1]),
    seed=st.integers(0, 99),
)
def test_filters_follow_their_definitions(size, spread, top_k, top_p, min_p, seed):
    logits = np.random.default_rng(seed).normal(0, spread, size).astype(np.float32)
    settings = Sampling(top_k=top_k, top_p=top_p, min_p=min_p)
    assert set(candidates(logits, float(logits.max()), settings)) == by_definition(logits, settings)


def test_top_k_finds_winners_that_crowd_together():
    logits = np.zeros(50_001, np.float32)
    winners = [*range(7, 30 * 1024, 1024), 50_000]
    logits[winners] = 5
    assert list(candidates(logits, 5, Sampling(**OFF | {"top_k": 31}))) == winners


@pytest.mark.parametrize("temperature", [0.5, 1, 2])
def test_tokens_come_as_often_as_their_chances(temperature):
    logits = np.array([1, -np.inf, 0, 2, -1], np.float32)
    sampler = Sampler(Sampling(temperature=temperature, seed=1, **OFF))
    counts = np.bincount([sampler.pick(logits) for _ in range(5000)], minlength=5)
    chances = np.exp(logits / temperature)
    np.testing.assert_allclose(counts / 5000, chances / chances.sum(), atol=0.02)
    assert counts[1] == 0


def test_no_temperature_takes_the_likeliest_and_a_seed_repeats():
    logits = np.random.default_rng(0).normal(0, 1, 2000).astype(np.float32)
    assert Sampler(Sampling(temperature=0)).pick(logits) == logits.argmax()

    def draws(seed):
        sampler = Sampler(Sampling(seed=seed))
        return [sampler.pick(logits) for _ in range(20)]

    assert draws(3) == draws(3) != draws(4)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_logits_that_are_not_numbers_end_the_reply(bad):
    with pytest.raises(DeviceError, match="not numbers"):
        Sampler(Sampling()).pick(np.array([1, bad, 2], np.float32))
