"""Logits from Ingle and from the judge, and the rule that compares them."""

from contextlib import closing, contextmanager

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


def judged_logits(llama_cpp, path, tokens, batch=CONTEXT):
    judge = llama_cpp.Llama(
        str(path), n_ctx=CONTEXT, n_batch=CONTEXT, logits_all=True, n_threads=1, verbose=False,
        n_threads_batch=2,
    )  # fmt: skip
    with closing(judge):
        for start in range(0, len(tokens), batch):
            judge.eval(tokens[start : start + batch])
        return judge.scores[: len(tokens)].copy()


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
