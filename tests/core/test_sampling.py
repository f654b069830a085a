"""Each sampler against a plain statement of its definition."""

import math
from collections import Counter
from itertools import accumulate, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.errors import DeviceError, IngleError
from core.files.model_file import open_model
from core.options import Sampling
from core.protocol import Text
from core.sampling.chain import Sampler, tokens_named
from core.sampling.stop_strings import StopStrings
from core.text.tokenizer import load_tokenizer

OFF = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "temperature": 1.0}
NEWLINE = 3 + ord("\n")


@pytest.fixture(scope="module")
def tokenizer(small_model):
    return load_tokenizer(open_model(small_model).metadata)


@pytest.fixture(scope="module")
def after(tokenizer):
    """The chance of each token that the chain leaves."""

    def run(logits, prompt=(), **settings):
        sampler = Sampler(Sampling(**OFF | settings), tokenizer, prompt)
        left = sampler.candidates(np.array(logits, np.float32))
        return {left.token_at(at): chance for at, chance in enumerate(left.chances().tolist())}

    return run


def softmax(logits):
    top = max(logits.values())
    weights = {token: math.exp(logit - top) for token, logit in logits.items()}
    total = sum(weights.values())
    return {token: weight / total for token, weight in weights.items()}


def ranked(logits):
    return sorted(softmax(dict(enumerate(logits))).items(), key=lambda pair: -pair[1])


def entropy(chances):
    return -sum(chance * math.log(chance) for chance in chances if chance)


def until(pairs, mass):
    before = accumulate((chance for _, chance in pairs), initial=0)
    return [
        t
        for n, ((t, _), so_far) in enumerate(zip(pairs, before, strict=False))
        if so_far < mass or not n
    ]


def tail_free(pairs, mass):
    slopes = [a - b for (_, a), (_, b) in pairwise(pairs)]
    bends = [abs(a - b) for a, b in pairwise(slopes)]
    total = sum(bends)
    past = (n for n, bent in enumerate(accumulate(bends)) if n and bent > mass * total)
    return [token for token, _ in pairs[: next(past, 1 if bends else None)]]


def typical(pairs, mass):
    expected = entropy(chance for _, chance in pairs)
    return until(sorted(pairs, key=lambda pair: abs(-math.log(pair[1]) - expected)), mass)


def xtc(pairs, threshold):
    likely = [token for token, chance in pairs if chance >= threshold]
    return [token for token, _ in pairs if token not in likely[:-1]]


FILTERS = {
    "top_k": (lambda pairs, k: [token for token, _ in pairs[:k]], [1, 40, 1000]),
    "top_p": (until, [0, 0.3, 0.95]),
    "min_p": (lambda pairs, p: [t for t, c in pairs if c >= p * pairs[0][1]], [0.05, 1]),
    "top_a": (lambda pairs, a: [t for t, c in pairs if c >= a * pairs[0][1] ** 2], [0.2, 1]),
    "typical": (typical, [0, 0.4, 0.9]),
    "tail_free": (tail_free, [0.5, 0.9]),
    "xtc_threshold": (xtc, [0.02, 0.1, 0.6]),
}
SOME_LOGITS = st.builds(
    lambda size, spread, seed: (
        np.random.default_rng(seed).normal(0, spread, size).astype("f").tolist()
    ),
    st.sampled_from([1, 2, 6, 1023, 1024, 2503]),
    st.sampled_from([1, 3]),
    st.integers(0, 99),
)


@pytest.mark.parametrize("name", FILTERS)
@given(logits=SOME_LOGITS, data=st.data())
def test_a_filter_keeps_what_its_definition_says(after, name, logits, data):
    definition, values = FILTERS[name]
    value = data.draw(st.sampled_from(values))
    always = {"xtc_probability": 1} if name.startswith("xtc") else {}
    kept = definition(ranked(logits), value)
    wanted = softmax({token: logits[token] for token in kept})
    assert after(logits, **{name: value}, **always) == pytest.approx(wanted, abs=1e-5)


def test_top_k_finds_winners_that_crowd_together_and_breaks_ties_by_id(after):
    logits = np.zeros(50_001)
    winners = [*range(7, 30 * 1024, 1024), 50_000]
    logits[winners] = 5
    assert list(after(logits, top_k=33)) == [0, 1, *winners]


@given(
    logits=SOME_LOGITS,
    temperature=st.sampled_from([0.3, 1.7]),
    reach=st.sampled_from([0, 0.25]),
    power=st.sampled_from([0.5, 2]),
    smoothing=st.sampled_from([0, 0.3]),
)
def test_temperature_plain_dynamic_and_smoothed(
    after, logits, temperature, reach, power, smoothing
):
    used = temperature
    if reach and len(logits) > 1:
        evenness = entropy(c for _, c in ranked(logits)) / math.log(len(logits))
        used = temperature - reach + 2 * reach * evenness**power
    gaps = (np.array(logits) - max(logits)) / used
    wanted = softmax(dict(enumerate(-smoothing * gaps**2 if smoothing else gaps)))
    settings = {"dynamic_range": reach, "dynamic_exponent": power, "smoothing": smoothing}
    assert after(logits, temperature=temperature, **settings) == pytest.approx(wanted, abs=1e-4)


FEW_LOGITS = np.random.default_rng(0).normal(0, 2, 20).astype("f").tolist()
TEXTS = st.lists(st.sampled_from([4, 5, 5, 6, 7, NEWLINE]), max_size=60)


@given(
    prompt=TEXTS,
    reach=st.sampled_from([0, 1, 9, 16]),
    first=st.sampled_from(["penalties", "top_k"]),
)
def test_repetition_presence_and_frequency(after, prompt, reach, first):
    recent = prompt[-reach:]
    near = [token for at, token in enumerate(recent) if 2 * at >= len(recent)]
    wanted = dict(enumerate(FEW_LOGITS))
    if first == "top_k":
        wanted = {token: FEW_LOGITS[token] for token, _ in ranked(FEW_LOGITS)[:8]}
    for token, count in Counter(recent).items():
        if token in wanted:
            factor = 1.5 if token in near else 1.2
            wanted[token] *= 1 / factor if wanted[token] > 0 else factor
            wanted[token] -= 0.3 + 0.1 * count
    wanted = dict(sorted(wanted.items(), key=lambda pair: -pair[1])[:8])
    penalties = {"repeat_penalty": 1.5, "presence_penalty": 0.3, "frequency_penalty": 0.1}
    shape = {"repeat_range": reach, "repeat_slope": 0.4, "top_k": 8, "order": (first,)}
    assert after(FEW_LOGITS, prompt, **penalties, **shape) == pytest.approx(
        softmax(wanted), abs=1e-5
    )


@given(prompt=TEXTS, reach=st.sampled_from([0, 12]), free=st.sampled_from([1, 2, 3]))
def test_dry_penalizes_the_token_that_would_extend_a_repeat(after, prompt, reach, free):
    recent, wanted = prompt[-reach:], dict(enumerate(FEW_LOGITS))
    for token in set(recent) - {NEWLINE}:
        repeats = [
            length
            for at in range(len(recent))
            for length in range(1, at + 1)
            if recent[at] == token
            and recent[at - length : at] == recent[-length:]
            and NEWLINE not in recent[-length:]
        ]
        if max(repeats, default=0) >= free:
            wanted[token] -= 0.8 * 1.5 ** (max(repeats) - free)
    settings = {"dry_multiplier": 0.8, "dry_base": 1.5, "dry_allowed_length": free}
    got = after(FEW_LOGITS, prompt, dry_range=reach, **settings)
    assert got == pytest.approx(softmax(wanted), abs=1e-5)


def test_the_order_matters(after):
    logits, settings = [3, 2, 1, 0], {"temperature": 4, "min_p": 0.3}
    assert len(after(logits, **settings)) == 2
    assert len(after(logits, **settings, order=("temperature",))) == 4


def test_biases_and_bans_go_by_text_or_id(after, tokenizer, real_model):
    chances = after([0] * 384, logit_bias={"#5": math.log(3), "▁w1": -100}, banned=("</s>", "#9"))
    assert chances[5] == pytest.approx(3 * chances[4])
    assert chances[2] == chances[9] == 0
    assert chances[tokenizer.vocabulary.ids["▁w1"]] < 1e-40
    real = load_tokenizer(open_model(real_model).metadata)
    assert {real.decode([token]) for token in tokens_named("the", real)} == {"the", " the"}
    settings = Sampling(banned=("several words", "#999999"))
    assert Sampler(settings, real).unknown_names == list(settings.banned)
    with pytest.raises(IngleError, match="Every token is banned"):
        after([0, 0], banned=("#0", "#1"))


def draws(tokenizer, logits, count, **settings):
    sampler = Sampler(Sampling(**OFF | settings), tokenizer)
    return [sampler.pick(np.array(logits, np.float32)) for _ in range(count)]


def test_tokens_come_as_often_as_their_chances(tokenizer):
    logits = [1, -np.inf, 0, 2, -1]
    counts = np.bincount(draws(tokenizer, logits, 4000, seed=1), minlength=5)
    np.testing.assert_allclose(counts / 4000, np.exp(logits) / np.exp(logits).sum(), atol=0.02)
    assert counts[1] == 0


def test_xtc_acts_as_often_as_its_probability(tokenizer):
    picked = draws(tokenizer, [1, 0.9, -9], 2000, seed=1, xtc_probability=0.3, temperature=0)
    assert np.mean(picked) == pytest.approx(0.3, abs=0.03)


def test_a_seed_repeats_and_penalties_see_the_reply(tokenizer):
    assert draws(tokenizer, FEW_LOGITS, 20, seed=3) == draws(tokenizer, FEW_LOGITS, 20, seed=3)
    assert draws(tokenizer, FEW_LOGITS, 20, seed=3) != draws(tokenizer, FEW_LOGITS, 20, seed=4)
    assert draws(tokenizer, [1, 0.5, 0], 4, temperature=0, presence_penalty=2) == [0, 1, 2, 0]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_logits_that_are_not_numbers_end_the_reply(after, bad):
    with pytest.raises(DeviceError, match="not numbers"):
        after([1, bad, 2])


@given(pieces=st.lists(st.text("ab\n", max_size=4), max_size=12))
def test_an_answer_ends_before_its_first_stop_string_however_it_is_cut_up(pieces):
    stops, whole = StopStrings(["a\nb", "bbb", ""]), "".join(pieces)
    shown = [*stops.passed([Text("bbb", reasoning=True), *map(Text, pieces)]), *stops.rest()]
    found = [whole.find(stop) for stop in ("a\nb", "bbb") if stop in whole]
    assert shown[0] == Text("bbb", reasoning=True)
    assert "".join(piece.text for piece in shown[1:]) == whole[: min(found, default=None)]
    assert bool(stops.met) == bool(found)
