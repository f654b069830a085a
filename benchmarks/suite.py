"""What `benchmarks.compare` times when no model is named."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from core.options import LoadOptions
from core.weights import WEIGHT_TYPES

Place = Literal["gpu", "mixed", "cpu"]
PLACES: tuple[Place, ...] = ("gpu", "mixed", "cpu")
REAL_MODEL = "SmolLM2-135M:Q8_0"
_SHORT_PROMPT, _SHORT_PROMPT_REPEATS = 64, 5


@dataclass(frozen=True)
class Test:
    """Spelled as in llama-bench: pp512, tg128, or tg128@4096 with that many tokens before.

    window128 is a reply of that length in the window. The peers answer it with their tg128.
    """

    kind: str
    tokens: int
    depth: int = 0

    @classmethod
    def parse(cls, text: str) -> "Test":
        if not (match := re.fullmatch(r"(pp|tg|window(?!.*@))([1-9]\d*)(?:@(\d+))?", text)):
            raise ValueError(text)
        return cls(match[1], int(match[2]), int(match[3] or 0))

    def __str__(self) -> str:
        return f"{self.kind}{self.tokens}" + (f"@{self.depth}" if self.depth else "")

    @property
    def reads_prompt(self) -> bool:
        return self.kind == "pp"

    @property
    def for_peers(self) -> "Test":
        return Test("tg", self.tokens) if self.kind == "window" else self

    @property
    def least_repeats(self) -> int:
        """A short prompt is over too soon to be timed once."""
        return _SHORT_PROMPT_REPEATS if self.reads_prompt and self.tokens <= _SHORT_PROMPT else 1


def parse_tests(text: str) -> tuple[Test, ...]:
    return tuple(map(Test.parse, text.split(",")))


@dataclass(frozen=True)
class Case:
    """Tests that share one load."""

    group: str
    place: Place
    model: str
    """A file, or SHAPE:MIX."""
    tests: tuple[Test, ...]
    options: LoadOptions


def _case(group: str, place: Place, model: str, tests: str, **options: object) -> Case:
    return Case(group, place, model, parse_tests(tests), LoadOptions(**options))


def _on_either(place: Place, usual: str, small: str, depth: int) -> Iterator[Case]:
    """Groups that the CPU runs on a smaller model, and less deep."""
    generation = usual.partition(",")[2]
    for model in ("qwen35-9b:Q4_K_M", "gemma4-e4b:Q4_K_M", "gpt-oss-20b:MXFP4_MOE"):
        yield _case("families", place, model, usual)
    yield _case("real", place, REAL_MODEL, "pp512,tg128")
    yield _case("prompts", place, small, "pp7,pp40,pp3000")
    yield _case("depth", place, small, f"{generation}@{depth}")
    for kind in ("q8_0", "q4_0"):
        yield _case("depth", place, small, f"{generation}@{depth}", key_type=kind, value_type=kind)
    yield _case("window", place, small, "window128")
    for kind in WEIGHT_TYPES:
        yield _case("types", place, f"llama-1b:{kind.name}", usual)


def _cases() -> Iterator[Case]:
    usual, llama_8b, experts = "pp512,tg128", "llama-8b:Q4_K_M", "qwen3-30b-a3b:Q4_K_M"
    yield _case("tables", "gpu", llama_8b, f"{usual},pp4096")
    for model in ("llama-8b:Q8_0", "llama-1b:Q4_K_M", experts):
        yield _case("tables", "gpu", model, usual)
    yield from _on_either("gpu", usual, llama_8b, 16384)
    yield _case("families", "gpu", "qwen35-9b:Q4_K_M", "pp4096,tg128@16384")
    yield _case("tiers", "gpu", llama_8b, f"{usual},pp4096", devices="cuda:0@ampere")
    yield _case("tiers", "gpu", "llama-8b:Q8_0", usual, devices="cuda:0@ampere")
    yield _case("tiers", "gpu", llama_8b, usual, devices="cuda:0@pascal")

    usual = "pp512,tg64"
    yield _case("tables", "mixed", llama_8b, f"{usual},pp512@8192", gpu_layers=16)
    yield _case("tables", "mixed", experts, f"{usual},pp2048", cpu_experts=48)

    for mix in ("Q4_K_M", "Q8_0", "IQ4_XS", "IQ2_S"):
        yield _case("tables", "cpu", f"llama-1b:{mix}", usual)
    yield _case("tables", "cpu", llama_8b, usual)
    yield _case("families", "cpu", experts, usual)
    yield from _on_either("cpu", usual, "llama-1b:Q4_K_M", 4096)


SUITE = tuple(_cases())
GROUPS = tuple(dict.fromkeys(case.group for case in SUITE))
