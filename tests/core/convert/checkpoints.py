"""Small random checkpoints as Hugging Face saves them, and their logits by its conventions."""

import json
import struct

import numpy as np

from core.text.bpe import BYTE_OF_LETTER
from core.text.pre_tokenizers import PRE_TOKENIZERS

WIDTH, HEADS, KV_HEADS, HEAD, INNER, VOCABULARY = 128, 4, 2, 32, 96, 288
TEMPLATE = "{% for m in messages %}\n«{{ m.content }}»<|im_end|>\n{% endfor %}"


def save_json(path, content):
    path.write_text(json.dumps(content, ensure_ascii=False, indent=1), encoding="utf-8")


def save_safetensors(path, tensors):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, values in tensors.items():
        kind = {"float32": "F32", "float16": "F16", "int8": "I8"}[values.dtype.name]
        header[name] = {
            "dtype": kind,
            "shape": values.shape,
            "data_offsets": [end, end + values.nbytes],
        }
        end += values.nbytes
    text = json.dumps(header).encode()
    data = b"".join(values.tobytes() for values in tensors.values())
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def tokenizer_json(pre_tokenizer="qwen2"):
    def added(index, content, special):
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        return {"id": index, "content": content, "special": special} | flags

    rule = PRE_TOKENIZERS[pre_tokenizer]
    merges = ["Ġ t", "h e", "Ġt he", "1 2"]
    tokens = [*BYTE_OF_LETTER, *(merge.replace(" ", "") for merge in merges)]
    split = {"type": "Split", "pattern": {"Regex": rule.patterns[0]}, "behavior": "Isolated"}
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    steps = [split | {"invert": False}, to_bytes | {"use_regex": False}]
    return {
        "version": "1.0",
        "added_tokens": [
            added(260, "<|begin|>", True),
            added(261, "<|im_end|>", True),
            added(262, "<think>", False),
        ],
        "normalizer": {"type": "NFC"} if rule.composes else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": {
            "type": "BPE",
            "ignore_merges": rule.whole_words,
            "vocab": {token: index for index, token in enumerate(tokens)},
            "merges": merges,
        },
    }


def _shapes(config):
    kind, experts = config["model_type"], config.get("num_local_experts", config.get("num_experts"))
    shapes = {"model.embed_tokens.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (VOCABULARY, WIDTH)
    layer = {"input_layernorm.weight": (WIDTH,), "post_attention_layernorm.weight": (WIDTH,)}
    layer["self_attn.o_proj.weight"] = (WIDTH, HEADS * HEAD)
    for name, heads in [("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS)]:
        layer[f"self_attn.{name}_proj.weight"] = (heads * HEAD, WIDTH)
        if kind == "qwen2" or config.get("attention_bias"):
            layer[f"self_attn.{name}_proj.bias"] = (heads * HEAD,)
        if kind.startswith("qwen3") and name != "v":
            layer[f"self_attn.{name}_norm.weight"] = (HEAD,)
    block, names = _feed_forward_names(kind)
    if experts:
        layer[f"{block}.gate.weight"] = (experts, WIDTH)
    for owner in [f"{block}.experts.{index}" for index in range(experts)] if experts else [block]:
        for name, shape in zip(
            names, [(INNER, WIDTH), (INNER, WIDTH), (WIDTH, INNER)], strict=True
        ):
            layer[f"{owner}.{name}.weight"] = shape
    return shapes | {f"model.layers.{i}.{name}": s for i in range(2) for name, s in layer.items()}


def _feed_forward_names(kind):
    if kind == "mixtral":
        return "block_sparse_moe", ("w1", "w3", "w2")
    return "mlp", ("gate_proj", "up_proj", "down_proj")


def write_checkpoint(folder, model_type="qwen3", **settings):
    """Returns the configuration and the weights."""
    config = {
        "model_type": model_type,
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": 2,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500,
    } | settings
    chance = np.random.default_rng(0)
    weights = {
        name: chance.normal("norm" in name, shape[-1] ** -0.5 * 1.5, shape).astype(np.float16)
        for name, shape in _shapes(config).items()
    }
    folder.mkdir(exist_ok=True)
    save_json(folder / "config.json", config)
    save_json(folder / "tokenizer.json", tokenizer_json())
    save_json(
        folder / "tokenizer_config.json", {"eos_token": "<|im_end|>", "chat_template": TEMPLATE}
    )
    save_safetensors(folder / "model.safetensors", weights)
    return config, weights


def _rotation(config, length):
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base, factor = rope.get("rope_theta", config["rope_theta"]), rope.get("factor", 1)
    speeds, size = base ** -(np.arange(0, HEAD, 2) / HEAD), 1
    original = rope.get("original_max_position_embeddings")
    match rope.get("rope_type", rope.get("type")):
        case "linear":
            speeds /= factor
        case "llama3":
            kept = np.clip((original * speeds / (2 * np.pi) - 1) / (4 - 1), 0, 1)
            speeds = speeds * kept + speeds / factor * (1 - kept)
        case "yarn":
            first, last = (
                HEAD / 2 * np.log(original / (n * 2 * np.pi)) / np.log(base) for n in (32, 1)
            )
            slowed = np.interp(
                np.arange(HEAD // 2), [max(np.floor(first), 0), np.ceil(last)], [0, 1]
            )
            speeds = speeds * (1 - slowed) + speeds / factor * slowed
            size = rope.get("attention_factor", 1 + 0.1 * np.log(factor))
    return size * np.exp(1j * np.arange(length)[:, None, None] * speeds)


def reference_logits(config, weights, tokens):
    w = {name: values.astype(np.float64) for name, values in weights.items()}

    def linear(x, name):
        return x @ w[name + ".weight"].T + w.get(name + ".bias", 0)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[name + ".weight"]

    def softmax(x):
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def heads(x, at, name):
        y = linear(x, f"{at}self_attn.{name}_proj").reshape(len(x), -1, HEAD)
        if f"{at}self_attn.{name}_norm.weight" in w:
            y = norm(y, f"{at}self_attn.{name}_norm")
        if name != "v":
            turned = (y[..., : HEAD // 2] + 1j * y[..., HEAD // 2 :]) * _rotation(config, len(x))
            y = np.concatenate([turned.real, turned.imag], -1)
        return y.repeat(HEADS // y.shape[1], 1).swapaxes(0, 1)

    def feed_forward(x, at):
        gate = linear(x, f"{at}.{names[0]}")
        return linear(
            gate / (1 + np.exp(-gate)) * linear(x, f"{at}.{names[1]}"), f"{at}.{names[2]}"
        )

    block, names = _feed_forward_names(config["model_type"])
    x = w["model.embed_tokens.weight"][tokens]
    for at in ("model.layers.0.", "model.layers.1."):
        q, k, v = (heads(norm(x, at + "input_layernorm"), at, name) for name in "qkv")
        scores = np.where(np.tri(len(x)), q @ k.swapaxes(1, 2) / HEAD**0.5, -np.inf)
        x = x + linear(
            (softmax(scores) @ v).swapaxes(0, 1).reshape(len(x), -1), at + "self_attn.o_proj"
        )
        y = norm(x, at + "post_attention_layernorm")
        if f"{at}{block}.gate.weight" in w:
            routes = linear(y, f"{at}{block}.gate")
            shares = softmax(np.where(routes >= np.sort(routes)[:, -2:-1], routes, -np.inf))
            for index, share in enumerate(shares.T):
                x = x + share[:, None] * feed_forward(y, f"{at}{block}.experts.{index}")
        else:
            x = x + feed_forward(y, at + block)
    return norm(x, "model.norm") @ w.get("lm_head.weight", w["model.embed_tokens.weight"]).T
