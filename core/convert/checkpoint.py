"""Reading a Hugging Face checkpoint under GGUF's names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFValue, GGUFValueType
from msgspec import Struct

from core.convert.checkpoint_files import read_json, read_safetensors, weight_files
from core.convert.checkpoint_vocabulary import vocabulary_keys
from core.convert.config import Config, llama3_rope_divisors, model_keys, read_config
from core.convert.source import Source, SourceTensor
from core.errors import ModelFileError
from core.weights import Tensor, WeightType

_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"


class _Generation(Struct):
    eos_token_id: int | list[int] | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None


def read_checkpoint(folder: Path, name: str) -> Source:
    config = read_config(folder)
    files = weight_files(folder)
    if not files[0].exists() and any(folder.glob("*.bin")):
        raise ModelFileError(
            f"{folder} holds PyTorch .bin weights. Ingle converts only safetensors, which can "
            "hold no code."
        )
    stored = {key: tensor for path in files for key, tensor in read_safetensors(path).items()}
    tensors = _Renaming(config, stored).tensors()

    generation = read_json(folder / "generation_config.json", _Generation, optional=True)
    ends = [i for ids in (config.eos_token_id, generation.eos_token_id) for i in _as_list(ids)]
    keys = {
        "general.architecture": config.architecture,
        "general.type": "model",
        "general.name": name.encode(errors="replace").decode(),
        "general.sampling.temp": generation.temperature,
        "general.sampling.top_k": generation.top_k,
        "general.sampling.top_p": generation.top_p,
        "general.sampling.min_p": generation.min_p,
        **{f"{config.architecture}.{key}": value for key, value in model_keys(config).items()},
        **vocabulary_keys(folder, config, ends),
    }
    metadata = {key: _typed(key, value) for key, value in keys.items() if value is not None}
    return Source(metadata, tensors, files)


def _as_list(ids: int | list[int] | None) -> list[int]:
    return [ids] if isinstance(ids, int) else ids or []


def _typed(key: str, value: Any) -> GGUFValue:
    if isinstance(value, list):
        return GGUFValue(value, GGUFValueType.ARRAY, GGUFValueType.get_type(value[0]))
    # llama.cpp insists on these exact types.
    unsigned = type(value) is int and key != "general.sampling.top_k"
    return GGUFValue(value, GGUFValueType.UINT32 if unsigned else GGUFValueType.get_type(value))


class _Renaming:
    """Takes each tensor that the configuration calls for; none may be left over."""

    def __init__(self, config: Config, stored: dict[str, Tensor]) -> None:
        self._config = config
        self._stored = {name: t for name, t in stored.items() if not name.endswith(".inv_freq")}

    def tensors(self) -> list[SourceTensor]:
        tensors = list(self._ends())
        for layer in range(self._config.num_hidden_layers):
            tensors += self._attention(f"blk.{layer}.", f"model.layers.{layer}.")
            tensors += self._feed_forward(f"blk.{layer}.", f"model.layers.{layer}.")
        if self._stored:
            raise ModelFileError(
                f"The checkpoint has the tensor {min(self._stored)}, which a "
                f"{self._config.model_type} model of this configuration does not use."
            )
        return tensors

    def _ends(self) -> Iterator[SourceTensor]:
        config = self._config
        table = (config.vocab_size, config.hidden_size)
        embedding = self._take(_EMBEDDING, table)
        yield _renamed("token_embd.weight", embedding)
        yield _renamed("output_norm.weight", self._take("model.norm.weight", table[1:]))
        if _HEAD in self._stored or not config.tie_word_embeddings:
            head = self._take(_HEAD, table)
            if not (config.tie_word_embeddings and np.array_equal(head.data, embedding.data)):
                yield _renamed("output.weight", head)
        if config.rope.kind == "llama3":
            yield _renamed(
                "rope_freqs.weight", Tensor.from_floats("", llama3_rope_divisors(config))
            )

    def _attention(self, new: str, old: str) -> Iterator[SourceTensor]:
        config = self._config
        width, head = config.hidden_size, config.head_size
        queries, keys = config.num_attention_heads * head, config.kv_heads * head
        yield _renamed(
            new + "attn_norm.weight", self._take(old + "input_layernorm.weight", (width,))
        )
        old += "self_attn."
        # GGUF's llama rotates neighbouring values; the checkpoint's rotates a head's two halves.
        paired = config.architecture == "llama"
        yield from self._linear(new + "attn_q", old + "q_proj", (queries, width), paired)
        yield from self._linear(new + "attn_k", old + "k_proj", (keys, width), paired)
        yield from self._linear(new + "attn_v", old + "v_proj", (keys, width))
        yield from self._linear(new + "attn_output", old + "o_proj", (width, queries))
        if config.architecture.startswith("qwen3"):
            for norm in ("q_norm.weight", "k_norm.weight"):
                yield _renamed(f"{new}attn_{norm}", self._take(old + norm, (head,)))

    def _feed_forward(self, new: str, old: str) -> Iterator[SourceTensor]:
        config = self._config
        width, inner = config.hidden_size, config.moe_intermediate_size or config.intermediate_size
        norm = self._take(old + "post_attention_layernorm.weight", (width,))
        yield _renamed(new + "ffn_norm.weight", norm)
        shapes = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
        if not config.experts:
            for role, shape in shapes.items():
                yield from self._linear(f"{new}ffn_{role}", f"{old}mlp.{role}_proj", shape)
            return
        mixtral = config.model_type == "mixtral"
        old += "block_sparse_moe." if mixtral else "mlp."
        yield from self._linear(new + "ffn_gate_inp", old + "gate", (config.experts, width))
        for (role, shape), number in zip(shapes.items(), (1, 3, 2), strict=True):
            last = f"w{number}.weight" if mixtral else f"{role}_proj.weight"
            parts = [self._take(f"{old}experts.{i}.{last}", shape) for i in range(config.experts)]
            stacked = (config.experts, *shape)
            yield SourceTensor(f"{new}ffn_{role}_exps.weight", stacked, WeightType.F32, parts)

    def _linear(
        self, new: str, old: str, shape: tuple[int, int], paired: bool = False
    ) -> Iterator[SourceTensor]:
        weight = self._take(old + ".weight", shape)
        order = np.arange(shape[0])
        if paired:
            order = order.reshape(-1, 2, self._config.head_size // 2).swapaxes(1, 2).ravel()
        yield SourceTensor(
            new + ".weight", shape, WeightType.F32, [weight], order if paired else None
        )
        if old + ".bias" in self._stored:
            bias = self._take(old + ".bias", shape[:1]).to_floats()[order]
            yield _renamed(new + ".bias", Tensor.from_floats("", bias))

    def _take(self, name: str, shape: tuple[int, ...]) -> Tensor:
        if name not in self._stored:
            raise ModelFileError(f"The checkpoint is incomplete: it lacks the tensor {name}.")
        tensor = self._stored.pop(name)
        if tensor.shape != shape:
            raise ModelFileError(
                f"The tensor {name} has shape {tensor.shape}, but config.json calls for {shape}."
            )
        return tensor


def _renamed(name: str, tensor: Tensor) -> SourceTensor:
    return SourceTensor(name, tensor.shape, WeightType.F32, [tensor])
