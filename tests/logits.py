"""Logits from Ingle and from the judge, and the rule that compares them."""

from contextlib import closing, contextmanager
from functools import lru_cache

import numpy as np

from core.files.model_file import open_model
from core.history import History
from core.machine import survey
from core.options import LoadOptions
from core.placement.choice import choose_plan
from core.placement.costs import Costs
from core.progress import ignore_progress
from core.runner import Runner
from core.scoring import each_logits
from core.weights import type_named

CONTEXT = 768


def spelled(device):
    return f"{device.name}@{device.tier}"


@contextmanager
def loaded(path, cache, **options):
    options = LoadOptions(**{"context": CONTEXT, "devices": "cpu", "threads": 1} | options)
    plan = choose_plan(open_model(path), options, Costs(survey()))
    with closing(Runner(plan, cache / "kernels", np.zeros(1, np.int32), ignore_progress)) as runner:
        yield History(runner, options.batch)


def logits_of(history, tokens, batch=None):
    """Of `tokens`, read after what the history holds."""
    usual, history.batch = history.batch, batch or history.batch
    rows = np.concatenate([logits.copy() for logits in each_logits(history, tokens)])
    history.batch = usual
    return rows


@lru_cache(4)
def _judged(llama_cpp, path, tokens, cache_type):
    sizes = {"n_ctx": CONTEXT, "n_batch": CONTEXT, "n_threads": 1, "n_threads_batch": 1}
    if cache_type:
        sizes |= dict.fromkeys(("type_k", "type_v"), type_named(cache_type)) | {"flash_attn": True}
    with closing(llama_cpp.Llama(str(path), logits_all=True, verbose=False, **sizes)) as judge:
        judge.eval(tokens)
        return judge.scores[: len(tokens)].copy()


def judged_logits(llama_cpp, path, tokens, cache_type=None):
    return _judged(llama_cpp, path, tuple(tokens), cache_type)


def divergences(truth, logits):
    def log_softmax(rows):
        rows = rows.astype(np.float64) - rows.max(1, keepdims=True)
        return rows - np.log(np.exp(rows).sum(1, keepdims=True))

    wanted = log_softmax(truth)
    return (np.exp(wanted) * (wanted - log_softmax(logits))).sum(1)


def measures(truth, logits, routed=False):
    """A near-tie can flip a random model's expert, so those are judged by percentiles."""
    each = divergences(truth, logits)
    return np.percentile(each, [50, 90]) if routed else np.array([each.mean()])


def allowed(truth, judged=None, routed=False):
    """The accuracy rule. `judged` is llama.cpp's result on the quantized file, if there is one."""
    return 1.5 * measures(truth, truth if judged is None else judged, routed) + 0.0002


def assert_accurate(truth, logits, judged=None, routed=False):
    np.testing.assert_array_less(measures(truth, logits, routed), allowed(truth, judged, routed))
