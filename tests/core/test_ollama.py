"""A model that Ollama's converter wrote runs as the same model from llama.cpp's does."""

from dataclasses import replace

import gguf
import numpy as np
import pytest

from benchmarks import random_models
from benchmarks.random_models import Spec, write
from core import protocol
from core.backend import Device, Step
from core.errors import ModelFileError
from core.families import record_program
from core.files.model_file import open_model
from core.options import Sampling
from core.reference import Reference
from tests.engine_jobs import InProcess
from tests.small_models import SMALL_MODELS, VOCABULARY

TOKENS = list(range(260, 340))
_NO_ROPE = {"rope.freq_base": None, "attention.layer_norm_rms_epsilon": None}
_USUAL_EPSILON = {"attention.layer_norm_rms_epsilon": 1e-6}
_EIGHTFOLD = {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0}


def with_keys(name, keys, **changes):
    return replace(SMALL_MODELS[name], keys=SMALL_MODELS[name].keys | keys, **changes)


def as_ollama(shape, path, monkeypatch, keys=None, names=None, extra=(), family=None):
    """The same weights under other keys and names."""
    specs = list(random_models.specs(shape))
    for usual, own in (names or {}).items():
        specs = [replace(spec, name=spec.name.replace(usual, own)) for spec in specs]
    specs += [Spec(name, (8,)) for name in extra]
    own_shape = replace(shape, family=family or shape.family, keys=shape.keys | (keys or {}))
    with monkeypatch.context() as patch:
        patch.setattr(random_models, "specs", lambda _: specs)
        return write(own_shape, "F32", path)


def logits(path):
    program, reference = record_program(open_model(path), 256), Reference()
    for op in (*program.embedding, *sum(program.layers, ()), *program.head):
        reference.run(op, Step(len(TOKENS), 0, TOKENS))
    return reference.values[program.logits]


PUBLISHED = {
    "gemma3-1b": (
        with_keys("gemma3-27b", _USUAL_EPSILON, layers=26),
        {
            "keys": _USUAL_EPSILON
            | {"rope.freq_base": None, "rope.global.freq_base": 1e6}
            | {"rope.local.freq_base": 1e4, "final_logit_softcapping": 30.0}
        },
    ),
    "gemma3-4b": (
        with_keys("gemma3-27b", _USUAL_EPSILON | _EIGHTFOLD, layers=34),
        {"keys": _NO_ROPE | dict.fromkeys(_EIGHTFOLD) | {"mm.tokens_per_image": 256}},
    ),
    "gemma4": (
        SMALL_MODELS["gemma4-a4b"],
        {
            "names": {"ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale"},
            "extra": ["model.vision_tower.std_bias"],
        },
    ),
    "qwen35": (
        SMALL_MODELS["qwen35"],
        {
            "keys": {"attention.head_count_kv": [0, 0, 0, 2], "ssm.v_head_reordered": True},
            "names": {"ssm_dt.bias": "ssm_dt"},
            "extra": ["mtp.norm.weight"],
        },
    ),
    "mistral3": (
        SMALL_MODELS["mistral3"],
        {
            "keys": {"rope.scaling.yarn_log_multiplier": None, "attention.temperature_scale": None}
            | {"rope.scaling.mscale_all_dim": 1.0, "rope.scaling_beta": 0.3}
        },
    ),
    "unscaled": (SMALL_MODELS["llama3"], {"keys": {"rope.scaling.type": "default"}}),
    "gpt-oss": (
        SMALL_MODELS["gpt-oss"],
        {
            "family": "gptoss",
            "keys": {"rope.scaling.type": None},
            "names": {
                "attn_output": "attn_out",
                "attn_sinks.weight": "attn_sinks",
                "post_attention_norm": "ffn_norm",
            },
        },
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_logits_equal_those_of_the_usual_file(name, tmp_path, monkeypatch):
    shape, spelling = PUBLISHED[name]
    blob = as_ollama(shape, tmp_path / "blob", monkeypatch, **spelling)
    usual = write(shape, "F32", tmp_path / "usual")
    np.testing.assert_allclose(logits(blob), logits(usual), atol=1e-6)


def test_weights_in_another_order_are_refused(tmp_path, monkeypatch):
    shape = SMALL_MODELS["gpt-oss"]
    interleaved = replace(shape, traits=shape.traits + " fused-experts")
    with pytest.raises(ModelFileError, match="ffn_gate_exps"):
        logits(as_ollama(interleaved, tmp_path / "experts", monkeypatch, family="gptoss"))
    grouped = {"ssm.v_head_reordered": False}
    with pytest.raises(ModelFileError, match="v_head_reordered"):
        logits(as_ollama(SMALL_MODELS["qwen35"], tmp_path / "heads", monkeypatch, grouped))


def test_gemma_has_no_image_token_and_no_space_prefix(tmp_path, monkeypatch, test_cache):
    for name, last in (("list", "<image_soft_token>"), ("scores", 0.0), ("types", 3)):
        add = getattr(gguf.GGUFWriter, f"add_token_{name}")
        monkeypatch.setattr(
            gguf.GGUFWriter,
            f"add_token_{name}",
            lambda out, values, add=add, last=last: add(out, [*values, last]),
        )
    path = write(with_keys("gemma3", {"mm.tokens_per_image": 256}), "F32", tmp_path / "blob")
    engine = InProcess(path, test_cache, Device("cpu", tier="portable"), devices="cpu")
    try:
        work = protocol.Generate(protocol.RawPrompt("w1"), Sampling(temperature=0, max_tokens=2))
        assert len(engine.run(work)[-1].ids) == 2
        assert (engine.model.tokenizer.size, engine.model.tokenizer.adds_space) == (
            VOCABULARY,
            False,
        )
    finally:
        engine.close()
