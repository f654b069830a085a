"""Settings of the engine, each declared once: flags, panels and stored forms are built on these."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct


def setting(title: str, description: str, *flags: str) -> Meta:
    return Meta(title=title, description=description, extra={"flags": flags})


Count = Annotated[int, Meta(ge=1, le=2**24)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Range = Annotated[int, Meta(ge=0, le=8192)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
SamplerName = Literal[
    "penalties",
    "dry",
    "top_k",
    "top_a",
    "tail_free",
    "typical",
    "top_p",
    "min_p",
    "xtc",
    "temperature",
]
SAMPLERS: tuple[SamplerName, ...] = get_args(SamplerName)
CacheType = Literal["f16", "q8_0", "q4_0"]
Isa = Literal["auto", "avx512", "avxvnni", "avx2", "portable"]


class Sampling(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a reply's tokens are chosen. Biases and bans come first, then the samplers in order."""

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
    top_a: Annotated[
        Fraction,
        setting(
            "Top-a", "Drop tokens under this times the best chance squared; 0 is off.", "--top-a"
        ),
    ] = 0
    typical: Annotated[
        Fraction,
        setting("Typical", "Keep the most typical tokens up to this mass; 1 is off.", "--typical"),
    ] = 1
    tail_free: Annotated[
        Fraction, setting("Tail-free", "Cut off the flat tail of the chances; 1 is off.", "--tfs")
    ] = 1
    dynamic_range: Annotated[
        float,
        Meta(ge=0, le=5),
        setting(
            "Dynamic range",
            "The temperature falls by up to this when the model is sure, and rises when it is not.",
            "--dynatemp-range",
        ),
    ] = 0
    dynamic_exponent: Annotated[
        float,
        Meta(ge=0, le=5),
        setting(
            "Dynamic exponent", "Higher keeps the temperature low for longer.", "--dynatemp-exp"
        ),
    ] = 1
    smoothing: Annotated[
        float,
        Meta(ge=0, le=10),
        setting("Smoothing", "Evens the best tokens and sinks the rest; 0 is off.", "--smoothing"),
    ] = 0
    xtc_probability: Annotated[
        Fraction,
        setting("XTC chance", "How often the top choices are excluded.", "--xtc-probability"),
    ] = 0
    xtc_threshold: Annotated[
        Fraction,
        setting("XTC threshold", "The chance that makes a token a top choice.", "--xtc-threshold"),
    ] = 0.1
    repeat_penalty: Annotated[
        float,
        Meta(ge=0.5, le=3),
        setting("Repetition penalty", "Weakens recent tokens; 1 is off.", "--repeat-penalty"),
    ] = 1
    repeat_range: Annotated[
        Range,
        setting("Penalty range", "How many tokens count as recent; 0 is all.", "--repeat-last-n"),
    ] = 64
    repeat_slope: Annotated[
        Fraction,
        setting(
            "Penalty slope", "The penalty's share in the range's older half.", "--repeat-slope"
        ),
    ] = 1
    presence_penalty: Annotated[
        Penalty,
        setting("Presence penalty", "Taken once off each recent token.", "--presence-penalty"),
    ] = 0
    frequency_penalty: Annotated[
        Penalty,
        setting(
            "Frequency penalty", "Taken off a recent token for each use.", "--frequency-penalty"
        ),
    ] = 0
    dry_multiplier: Annotated[
        float,
        Meta(ge=0, le=5),
        setting(
            "DRY strength", "Weakens tokens that repeat a phrase; 0 is off.", "--dry-multiplier"
        ),
    ] = 0
    dry_base: Annotated[
        float,
        Meta(ge=1, le=4),
        setting("DRY base", "How fast that grows with the phrase's length.", "--dry-base"),
    ] = 1.75
    dry_allowed_length: Annotated[
        int,
        Meta(ge=1, le=20),
        setting("DRY free length", "Repeats up to this long go free.", "--dry-allowed-length"),
    ] = 2
    dry_range: Annotated[
        Range, setting("DRY range", "How far back to look; 0 is all.", "--dry-penalty-last-n")
    ] = 0
    dry_breakers: Annotated[
        tuple[str, ...],
        setting("DRY breakers", "A token that holds one of these ends a phrase.", "--dry-breaker"),
    ] = ("\n", ":", '"', "*")
    logit_bias: Annotated[
        dict[str, Annotated[float, Meta(ge=-100, le=100)]],
        setting("Logit bias", "Added to a token, given as its text or as #id.", "--logit-bias"),
    ] = {}
    banned: Annotated[
        tuple[str, ...],
        setting("Banned tokens", "Never written; each is a token's text or #id.", "--ban"),
    ] = ()
    stop: Annotated[
        tuple[str, ...], setting("Stop strings", "The answer ends before any of these.", "--stop")
    ] = ()
    order: Annotated[
        tuple[SamplerName, ...],
        setting("Order", "The order of the samplers; those not named follow.", "--sampler"),
    ] = SAMPLERS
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
        Annotated[int, Meta(ge=1, le=8192)] | None,
        setting("Batch", "How many prompt tokens are read in one step.", "-b"),
    ] = None
    threads: Annotated[
        Annotated[int, Meta(ge=1, le=1024)] | None,
        setting("Threads", "CPU threads; one for each core by default.", "-t"),
    ] = None
    isa: Annotated[
        Isa, setting("Instruction set", "Which tier of CPU kernels to use.", "--isa")
    ] = "auto"
    speculation: Annotated[
        Literal["auto", "off"],
        setting(
            "Speculation",
            "Check several guessed tokens in a step; replies stay the same.",
            "--spec",
        ),
    ] = "auto"
    pre_tokenizer: Annotated[
        str | None,
        setting(
            "Pre-tokenizer", "How text is cut up, for files that do not say.", "--pre-tokenizer"
        ),
    ] = None
    template: Annotated[
        str | None,
        setting("Chat template", "Jinja source to use in place of the file's.", "--chat-template"),
    ] = None
