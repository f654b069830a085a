import io
import json

import numpy as np
import pytest
import sentencepiece
import tokenizers

from core.convert import convert
from core.errors import ModelFileError
from core.files.model_file import open_model
from core.text.tokenizer import load_tokenizer
from tests.core.convert.checkpoints import (
    TEMPLATE,
    VOCABULARY,
    reference_logits,
    save_json,
    save_safetensors,
    tokenizer_json,
    write_checkpoint,
)
from tests.core.text.vocabularies import multilingual_texts
from tests.logits import divergences, judged_logits

_SCALED = {"factor": 4, "original_max_position_embeddings": 64}
VARIANTS = {
    "llama3": {"model_type": "llama", "rope_scaling": {"rope_type": "llama3"} | _SCALED},
    "llama-biased": {"model_type": "llama", "attention_bias": True, "tie_word_embeddings": True},
    "mistral": {"model_type": "mistral", "rope_scaling": {"type": "linear", "factor": 2.0}},
    "mixtral": {"model_type": "mixtral", "num_local_experts": 4},
    "qwen2": {"model_type": "qwen2"},
    "qwen3": {"rope_parameters": {"rope_type": "default", "rope_theta": 90.0}},
    "qwen3-yarn": {"rope_scaling": {"type": "yarn", "attention_factor": 1.3} | _SCALED},
    "qwen3moe": {"model_type": "qwen3_moe", "num_experts": 4, "moe_intermediate_size": 96},
}


@pytest.fixture
def folder(tmp_path):
    write_checkpoint(tmp_path / "田中 Željko")
    return tmp_path / "田中 Željko"


def converted(folder, name="out.gguf"):
    convert(folder, folder / name, "F16")
    return open_model(folder / name)


def edit_json(path, **changes):
    save_json(path, json.loads(path.read_bytes()) | changes)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_judge_runs_the_conversion_to_the_checkpoints_logits(llama_cpp, tmp_path, variant):
    config, weights = write_checkpoint(tmp_path, **VARIANTS[variant])
    tokens = np.random.default_rng(1).integers(256, size=48).tolist()
    logits = judged_logits(llama_cpp, converted(tmp_path).path, tokens)
    assert np.median(divergences(reference_logits(config, weights, tokens), logits)) < 1e-4


def test_shards_and_a_repeated_head_change_nothing(tmp_path):
    _, weights = write_checkpoint(tmp_path, tie_word_embeddings=True)
    whole = converted(tmp_path).path.read_bytes()
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"]
    places = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(weights)}
    (tmp_path / "model.safetensors").unlink()
    save_json(tmp_path / "model.safetensors.index.json", {"weight_map": places})
    for shard in set(places.values()):
        part = {name: w.astype(np.float32) for name, w in weights.items() if places[name] == shard}
        save_safetensors(tmp_path / shard, part)
    assert converted(tmp_path, "again.gguf").path.read_bytes() == whole
    (tmp_path / "model-1.safetensors").unlink()
    with pytest.raises(ModelFileError, match=r"model-1\.safetensors does not exist"):
        converted(tmp_path, "third.gguf")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_by_a_windows_editor_read_the_same(folder, encoding):
    clean = converted(folder).path.read_bytes()
    edit_json(folder / "tokenizer_config.json", chat_template="an older one")
    (folder / "chat_template.jinja").write_text(TEMPLATE, "utf-8-sig", newline="\r\n")
    for path in folder.glob("*.json"):
        path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert converted(folder, "again.gguf").path.read_bytes() == clean


@pytest.mark.parametrize("name", ["qwen2", "llama-bpe", "tekken", "stablelm2", "gpt-4o"])
def test_the_pre_tokenizer_is_told_from_its_pattern(folder, name):
    save_json(folder / "tokenizer.json", tokenizer_json(name))
    metadata = converted(folder).metadata
    assert metadata["tokenizer.ggml.pre"] == name
    own = tokenizers.Tokenizer.from_str(json.dumps(tokenizer_json(name))).compile()
    text = "<|begin|>the the 1212 e\u0301<think><|im_end|>"
    assert load_tokenizer(metadata).encode_raw(text) == own.encode(text).ids


def test_bos_ends_and_sampling_are_carried_over(folder):
    begin = {"id": "<|begin|>", "ids": [260], "tokens": ["<|begin|>"]}
    text = {"Sequence": {"id": "A", "type_id": 0}}
    adds_bos = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<|begin|>", "type_id": 0}}, text],
        "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"<|begin|>": begin},
    }
    edit_json(folder / "tokenizer.json", post_processor=adds_bos)
    save_json(folder / "special_tokens_map.json", {"bos_token": {"content": "<|begin|>"}})
    save_json(folder / "generation_config.json", {"eos_token_id": [261, 262], "top_k": 20})
    metadata = converted(folder).metadata
    tokenizer = load_tokenizer(metadata)
    assert (tokenizer.encode_raw(""), tokenizer.end_ids) == ([260], {261, 262})
    assert (tokenizer.size, metadata["general.sampling.top_k"]) == (VOCABULARY, 20)


@pytest.fixture(scope="module")
def trained():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox, then the other fox"] * 20),
        model_writer=model,
        model_type="bpe",
        vocab_size=VOCABULARY - 1,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize("form", ["tokenizer.model", "tokenizer.json"])
def test_sentencepiece_vocabularies(folder, trained, form):
    if form == "tokenizer.model":
        (folder / "tokenizer.json").unlink()
        (folder / form).write_bytes(trained.serialized_model_proto())
    else:
        ids = {trained.id_to_piece(index): index for index in range(len(trained))}
        splits = ((piece[:at], piece[at:]) for piece in ids for at in range(1, len(piece)))
        merges = [pair for pair in splits if set(pair) <= ids.keys()]
        model = {"type": "BPE", "vocab": ids, "merges": merges, "byte_fallback": True}
        save_json(folder / form, {"version": "1.0", "added_tokens": [], "model": model})
    end = {VOCABULARY - 1: {"content": "<|im_end|>", "special": True}}
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=end)
    tokenizer = load_tokenizer(converted(folder).metadata)
    for text in ["then the brown other  fox", *multilingual_texts(5)]:
        assert tokenizer.encode(text) == trained.encode(text)
    assert tokenizer.encode_raw("<|im_end|>") == [1, VOCABULARY - 1]


def test_the_context_stays_within_a_sliding_window(tmp_path):
    write_checkpoint(tmp_path, "mistral", sliding_window=128)
    assert converted(tmp_path).metadata["llama.context_length"] == 128


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, "cannot convert mamba models"),
        ({"quantization_config": {"quant_method": "awq"}}, "already quantized, with awq"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "rope_type longrope"),
        ({"rope_scaling": {"factor": 4}}, "no rope_type"),
        ({"hidden_act": "gelu"}, "hidden_act gelu"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_hidden_layers": 3}, "lacks the tensor model.layers.2"),
        ({"num_hidden_layers": 1}, "has the tensor model.layers.1"),
        ({"intermediate_size": 32}, r"config\.json calls for \(32, 128\)"),
    ],
)
def test_what_would_run_wrongly_is_refused_by_name(folder, changes, message):
    edit_json(folder / "config.json", **changes)
    with pytest.raises(ModelFileError, match=message):
        converted(folder)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", lambda data: data[:-9], r"config\.json is not valid JSON"),
        ("model.safetensors", lambda data: data[:-9], "incomplete: it has"),
        ("model.safetensors", lambda data: data[:99], "incomplete: it has"),
        ("model.safetensors", lambda data: data.replace(b'"F16"', b'"I16"'), "stored as I16"),
        ("model.safetensors", lambda data: data[:-2] + b"\0\x7e", "not numbers"),
        ("model.safetensors", lambda _: b"version https://git-lfs.github.com/", "git lfs pull"),
        ("tokenizer.json", lambda data: data.replace(b"'ll", b"'lll"), "cuts text into words"),
        ("tokenizer.json", lambda data: data.replace(b": 7,", b': "7",'), "not as expected"),
        ("tokenizer.json", lambda data: data.replace(b"h e", b"no such"), "not as expected"),
        ("tokenizer.json", lambda _: b"{}", r"tokenizer\.json"),
    ],
)
def test_damaged_files_are_named_and_nothing_is_written(folder, name, damage, message):
    before = set(folder.iterdir())
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(ModelFileError, match=message):
        converted(folder)
    assert set(folder.iterdir()) == before
