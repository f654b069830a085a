"""Settings of the engine, each declared once: flags, panels and stored forms are built on these."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


def setting(title: str, description: str, *flags: str) -> Meta:
    return Meta(title=title, description=description, extra={"flags": flags})


Count = Annotated[int, Meta(ge=1, le=2**24)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
CacheType = Literal["f16", "q8_0", "q4_0"]
Isa = Literal["auto", "avx512", "avxvnni", "avx2", "portable"]


class Sampling(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a reply's tokens are chosen. The filters run first, then the temperature."""

    temperature: Annotated[
        float,
        Meta(ge=0, le=5),
        setting("Temperature", "Higher is more varied; 0 always takes the likeliest.", "--temp"),
    ] = 0.7
    top_k: Annotated[
        int,
        Meta(ge=0, le=1000),
        setting("Top-k", "Choose among this many likeliest tokens; 0 is off.", "--top-k"),
    ] = 40
    top_p: Annotated[
        Fraction,
        setting("Top-p", "Keep the likeliest tokens that add up to this; 1 is off.", "--top-p"),
    ] = 0.95
    min_p: Annotated[
        Fraction,
        setting("Min-p", "Drop tokens under this share of the likeliest; 0 is off.", "--min-p"),
    ] = 0.05
    max_tokens: Annotated[
        Count | None, setting("Reply length", "The most tokens in a reply.", "-n")
    ] = None
    seed: Annotated[
        Annotated[int, Meta(ge=0, le=2**32 - 1)] | None,
        setting("Seed", "The same seed gives the same reply.", "--seed"),
    ] = None


class LoadOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where and how a model is loaded. None leaves the choice to Ingle."""

    devices: Annotated[
        str | None,
        setting("Devices", "Devices to use, such as cpu or cuda:0,cuda:1.", "--device"),
    ] = None
    gpu_layers: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        setting("GPU layers", "How many layers run on GPUs.", "-ngl"),
    ] = None
    tensor_split: Annotated[
        str | None,
        setting("Split", "Each device's share of the model, such as 14,25,25.", "-ts"),
    ] = None
    split_mode: Annotated[
        Literal["auto", "layer", "row"],
        setting("Split mode", "Give each device whole layers, or a part of every layer.", "-sm"),
    ] = "auto"
    cpu_experts: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        setting("Experts on CPU", "How many GPU layers keep their experts in RAM.", "--n-cpu-moe"),
    ] = None
    context: Annotated[
        Count | None, setting("Context", "The most tokens that the model sees at once.", "-c")
    ] = None
    key_type: Annotated[
        CacheType, setting("Key memory", "How the context's keys are stored.", "-ctk")
    ] = "f16"
    value_type: Annotated[
        CacheType, setting("Value memory", "How the context's values are stored.", "-ctv")
    ] = "f16"
    batch: Annotated[
        int,
        Meta(ge=1, le=8192),
        setting("Batch", "How many prompt tokens are read in one step.", "-b"),
    ] = 512
    threads: Annotated[
        Annotated[int, Meta(ge=1, le=1024)] | None,
        setting("Threads", "CPU threads; one for each core by default.", "-t"),
    ] = None
    isa: Annotated[
        Isa, setting("Instruction set", "Which tier of CPU kernels to use.", "--isa")
    ] = "auto"
    pre_tokenizer: Annotated[
        str | None,
        setting(
            "Pre-tokenizer", "How text is cut up, for files that do not say.", "--pre-tokenizer"
        ),
    ] = None
