"""The ways in which models set their reasoning apart from their answer."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Literal


@dataclass(eq=False)
class Phase:
    """A stretch of a reply, and the tags that lead from it to others."""

    kind: Literal["start", "reasoning", "answer", "hidden"]
    exits: dict[str, "Phase"] = field(default_factory=dict)


@dataclass(frozen=True)
class Syntax:
    sign: str
    """A template or a vocabulary that has this uses this syntax."""
    opening: str
    closing: str
    """These two are written, white space and all, when a reply is resumed."""
    answer_opening: str
    """What comes just before the answer, after `closing` or in place of reasoning."""
    first_tags: dict[str, Phase]
    """What a reply can start with."""
    reasoning: Phase
    answer: Phase
    tags: tuple[str, ...]


def _tagged(
    opening: str, closing: str, answer_opening: str = "", answer_closing: str = "", sign: str = ""
) -> Syntax:
    answer = Phase("answer")
    answer.exits = {tag: answer for tag in (answer_opening, answer_closing) if tag}
    reasoning = Phase("reasoning", {closing.strip(): answer})
    first_tags = {opening.strip(): reasoning, closing.strip(): answer} | answer.exits
    return Syntax(
        sign or closing.strip(),
        opening,
        closing,
        answer_opening,
        first_tags,
        reasoning,
        answer,
        tuple(first_tags),
    )


def _channels() -> Syntax:
    """gpt-oss writes a series of messages, each with a header that names its channel."""
    header = Phase("hidden")
    reasoning = Phase("reasoning", {"<|end|>": header})
    answer = Phase("answer", {"<|end|>": header})
    header.exits = {"analysis": Phase("hidden", {"<|message|>": reasoning}), "<|message|>": answer}
    return Syntax(
        "<|channel|>",
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant",
        "<|channel|>final<|message|>",
        {"<|channel|>": header, "to=": header, "<|message|>": answer},
        reasoning,
        answer,
        ("<|channel|>", "<|message|>", "<|end|>"),
    )


_THINK = _tagged("<think>\n", "\n</think>\n\n")
_SYNTAXES = (
    _channels(),
    _tagged("<|channel>thought\n", "<channel|>"),
    _tagged("[THINK]", "[/THINK]"),
    _tagged("<seed:think>", "</seed:think>"),
    _tagged("<|inner_prefix|>", "<|inner_suffix|>"),
    _tagged("◁think▷", "◁/think▷"),
    _tagged("<|START_THINKING|>", "<|END_THINKING|>", "<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    _tagged(
        "Here are my reasoning steps:\n", "\n[BEGIN FINAL RESPONSE]\n", "", "[END FINAL RESPONSE]"
    ),
    _tagged("<think>", "</think>", "<response>", "</response>", sign="<response>"),
    _THINK,
)


def syntaxes_of(template: str, markers: Container[str]) -> list[Syntax]:
    """Those that this model might use, the likeliest first. Any model may have learnt <think>."""
    in_template = [syntax for syntax in _SYNTAXES if syntax.sign in template]
    in_vocabulary = [syntax for syntax in _SYNTAXES if syntax.sign in markers]
    return [*in_template, *in_vocabulary, _THINK]
