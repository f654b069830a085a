import ctypes
import shutil
from dataclasses import replace
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

from benchmarks.random_models import write
from core.convert import TARGET_TYPES, convert
from core.convert.quantize import quantize
from core.errors import Cancelled, IngleError
from core.files.model_file import open_model
from core.weights import WeightType
from tests.core.files.ggufs import WEIGHTS, write_gguf
from tests.small_models import SMALL_MODELS

K_TYPES = [WeightType[f"Q{bits}_K"] for bits in range(2, 7)]
SHAPES = {
    "wide": replace(SMALL_MODELS["qwen3"], width=256, ffn=256, layers=16, kv_heads=1),
    "narrow": replace(SMALL_MODELS["qwen2"], width=96, ffn=48, heads=3, kv_heads=3),
    "experts": replace(SMALL_MODELS["mixtral"], width=256, ffn=256, layers=1, head_size=64),
    "recurrent": replace(SMALL_MODELS["qwen35"], width=256, ffn=256),
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    return {name: write(shape, "F16", folder / f"{name}.gguf") for name, shape in SHAPES.items()}


@pytest.fixture
def source(tmp_path):
    return write_gguf(tmp_path / "source.gguf")


def assert_as_good_as_the_judges(llama_cpp, original, folder, kind):
    convert(original, folder / "ours.gguf", kind)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype, options.allow_requantize = gguf.LlamaFileType[f"MOSTLY_{kind}"], True
    paths = (bytes(original), bytes(folder / "judged.gguf"))
    assert llama_cpp.llama_model_quantize(*paths, ctypes.byref(options)) == 0
    ours, judged = (open_model(folder / name).tensors for name in ("ours.gguf", "judged.gguf"))
    assert {n: t.type.name for n, t in ours.items()} == {n: t.type.name for n, t in judged.items()}
    for name, tensor in open_model(original).tensors.items():
        truth = tensor.to_floats()
        our_error, their_error = (
            np.linalg.norm(t[name].to_floats() - truth) for t in (ours, judged)
        )
        assert our_error <= 1.02 * their_error, name


@pytest.mark.parametrize(
    ("shape", "kind"),
    [("wide", kind) for kind in TARGET_TYPES]
    + [(shape, kind) for shape in list(SHAPES)[1:] for kind in ("Q2_K", "Q3_K_M", "Q5_K_M")],
)
def test_each_tensor_has_the_judges_type_and_no_more_error(
    llama_cpp, originals, tmp_path, shape, kind
):
    assert_as_good_as_the_judges(llama_cpp, originals[shape], tmp_path, kind)


@pytest.mark.parametrize("kind", TARGET_TYPES)
def test_the_real_model_converts_as_well_as_by_the_judge_and_runs_there(
    request, llama_cpp, tmp_path, kind
):
    if kind != "Q4_K_M" and not request.config.getoption("--full"):
        pytest.skip("run with --full")
    convert("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path / "original.gguf", "BF16")
    assert_as_good_as_the_judges(llama_cpp, tmp_path / "original.gguf", tmp_path, kind)
    judge = llama_cpp.Llama(str(tmp_path / "ours.gguf"), n_ctx=64, n_threads=1, verbose=False)
    reply = judge("1, 2, 3, 4, 5,", max_tokens=2, temperature=0)["choices"][0]["text"]
    judge.close()
    assert reply == " 6"
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("kind", K_TYPES, ids=lambda kind: kind.name)
def test_k_quantizers_on_odd_blocks(kind):
    ramp = np.linspace(0, 1, 256)
    spike = np.where(np.arange(256) == 77, -60_000, 0)
    rows = np.float32(
        [ramp * 0, ramp * 0 - 0.37, ramp * 0 + 3, ramp + 1, -ramp - 1, spike, ramp / 1e3]
    )
    restored = gguf.dequantize(quantize(rows, kind), kind).reshape(rows.shape)
    tolerance = abs(rows).max(axis=1, keepdims=True) * 2.0 ** -int(kind.name[1])
    assert (abs(restored - rows) <= tolerance).all()


def test_metadata_survives_with_its_types_and_shards_are_joined(tmp_path):
    keys = {"a.text": "歪", "a.empty": "", "a.signed": -3, "a.list": [0.5], "a.raw": [b"\xff", b""]}
    write_gguf(tmp_path / "big.gguf", keys, split_max_tensors=2)
    before = open_model(tmp_path / "big-00002-of-00002.gguf").shards[0].header
    convert(tmp_path / "big-00002-of-00002.gguf", tmp_path / "out.gguf", "bf16")
    out = open_model(tmp_path / "out.gguf")
    assert out.tensors.keys() == WEIGHTS.keys() and "split.count" not in out.metadata
    assert out.metadata["a.raw"].raw() == keys.pop("a.raw")
    for key, value in keys.items():
        assert out.metadata[key] == value
        assert out.shards[0].header.value_types[key] == before.value_types[key]


def test_the_source_is_never_overwritten(source):
    content, link = source.read_bytes(), source.with_name("link.gguf")
    link.hardlink_to(source)
    for out in (source, link):
        with pytest.raises(IngleError, match="is the model being converted"):
            convert(source, out, "Q8_0")
    assert source.read_bytes() == content


def test_cancelling_midway_keeps_the_earlier_file_and_leaves_no_other(source):
    out = write_gguf(source.with_name("out.gguf"), {"general.name": "earlier"})
    content = out.read_bytes()

    def cancel(stage, done, total):
        if 0 < done < total:
            raise Cancelled

    with pytest.raises(Cancelled):
        convert(source, out, "Q8_0", cancel)
    assert out.read_bytes() == content and set(out.parent.glob("*.*")) == {source, out}


def test_progress_runs_from_nothing_to_everything(source):
    seen = []
    convert(source, source.with_name("out.gguf"), "Q8_0", lambda *report: seen.append(report))
    assert seen == sorted(seen) and seen[0][1] == 0 and seen[-1][1] == seen[-1][2] > 0


@pytest.mark.parametrize(
    ("origin", "out", "kind", "message"),
    [
        ("source.gguf", "out.gguf", "Q9", "cannot convert to Q9"),
        ("source.gguf", "absent/out.gguf", "F16", "absent does not exist"),
        ("source.gguf", ".", "F16", "is a folder"),
        ("source.gguf", "notes.txt", "F16", "is not a GGUF file, so it is left alone"),
        ("models/absent.gguf", "out.gguf", "F16", "does not exist"),
        ("absent", "out.gguf", "F16", "not a Hugging Face repository"),
        (".", "out.gguf", "F16", r"has no config\.json"),
    ],
)
def test_bad_arguments(source, monkeypatch, origin, out, kind, message):
    monkeypatch.chdir(source.parent)
    source.with_name("notes.txt").write_text("mine")
    with pytest.raises(IngleError, match=message):
        convert(origin, source.parent / out, kind)


def test_a_full_disk_is_noticed_first(source, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(IngleError, match="are free"):
        convert(source, source.with_name("out.gguf"), "F16")


def test_weights_too_large_for_the_type_are_refused(tmp_path):
    huge = {"token_embd.weight": np.full((2, 32), 1e6, np.float32)}
    with pytest.raises(IngleError, match="too large for F16"):
        convert(write_gguf(tmp_path / "huge.gguf", tensors=huge), tmp_path / "out.gguf", "F16")
