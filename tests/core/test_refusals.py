"""A file that would be run wrongly is refused, by name."""

from dataclasses import replace

import pytest

from benchmarks import random_models
from benchmarks.random_models import Spec, write
from core.errors import ModelFileError
from core.families import record_program
from core.files.model_file import open_model
from core.machine import Machine
from core.options import Sampling
from core.summary import summarize
from tests.small_models import SMALL_MODELS, small

MACHINE = Machine("test", 2, 16 << 30, 8 << 30)


@pytest.fixture
def altered(tmp_path, monkeypatch):
    """Writes a small model with other tensors, or with keys outside its architecture's."""

    def make(shape=SMALL_MODELS["llama3"], tensors=list, mix="Q8_0", **keys):
        specs, add_keys = random_models.specs, random_models.add_keys

        def add_more(out, shape):
            add_keys(out, shape)
            for name, value in keys.items():
                out.add_key_value(name, value, random_models.stored_type(value))

        with monkeypatch.context() as patch:
            patch.setattr(random_models, "specs", lambda shape: tensors(specs(shape)))
            patch.setattr(random_models, "add_keys", add_more)
            return write(shape, mix, tmp_path / "model.gguf")

    return make


def refusal(path):
    with pytest.raises(ModelFileError) as raised:
        record_program(open_model(path), 512)
    assert summarize(path, MACHINE).problem == str(raised.value)
    return str(raised.value)


def test_an_unknown_architecture_is_listed_and_named(altered):
    path = altered(small("mamba9"))
    assert "'mamba9'" in refusal(path)
    assert summarize(path, MACHINE).parameters > 100_000


def test_a_tensor_that_would_be_ignored(altered):
    path = altered(tensors=lambda specs: [*specs, Spec("blk.1.attn_sub_norm.weight", (128,))])
    assert "blk.1.attn_sub_norm.weight" in refusal(path)


def test_a_missing_tensor(altered):
    path = altered(tensors=lambda specs: [s for s in specs if s.name != "blk.2.attn_k.weight"])
    assert "blk.2.attn_k.weight is missing" in refusal(path)


def test_a_tensor_of_the_wrong_shape(altered):
    def shrink(specs):
        return [replace(s, shape=(128, 160)) if "ffn_down" in s.name else s for s in specs]

    assert "blk.0.ffn_down.weight has the shape (128, 160)" in refusal(altered(tensors=shrink))


def test_weights_stored_rotated(altered):
    assert "prism.hadamard.version" in refusal(altered(**{"prism.hadamard.version": 1}))


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"attention.max_alibi_bias": 8.0}, "llama.attention.max_alibi_bias"),
        ({"attention.causal": False}, "llama.attention.causal"),
        ({"rope.scaling.type": "spiral"}, "spiral"),
        ({"embedding_length": None}, "llama.embedding_length is missing"),
        ({"attention.head_count": 0}, "llama.attention.head_count"),
        ({"attention.head_count": "four"}, "llama.attention.head_count"),
        ({"attention.head_count_kv": 3}, "cannot share 3"),
        ({"rope.freq_base": float("nan")}, "llama.rope.freq_base"),
        ({"rope.dimension_count": 64}, "64 of 32"),
        ({"block_count": 3}, "blk.3."),
        ({"block_count": 2**31 - 1}, "layers"),
    ],
)
def test_a_key_that_cannot_be_honoured(altered, keys, named):
    sound = list(random_models.specs(small("llama")))
    assert named in refusal(altered(small("llama", keys=keys), lambda _: sound))


def test_harmless_extras_are_accepted(altered):
    shape = small("llama", keys={"attention.causal": True, "vocab_size": 384, "expert_count": 0})
    extras = [Spec("v.blk.0.attn_q.weight", (8,)), Spec("blk.0.attn_q.input_scale", (1,))]
    path = altered(shape, lambda specs: [*specs, *extras], **{"someone.quantized_by": "me"})
    summary = summarize(path, MACHINE)
    assert (summary.problem, summary.fit, summary.type) == (None, "cpu", "Q8_0")


def test_usable_sampling_defaults_come_from_the_file(altered):
    keys = {"general.sampling.temp": 0.6, "general.sampling.top_k": 20}
    path = altered(**keys, **{"general.sampling.top_p": 7.0})
    assert summarize(path, MACHINE).sampling == Sampling(temperature=0.6, top_k=20)
