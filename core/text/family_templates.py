"""Plain chat templates, for files whose own is missing or broken."""

import json
from dataclasses import dataclass

from core.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class FamilyTemplate:
    name: str
    user: str
    """A turn, with {} where its text goes."""
    assistant: str
    system: str = ""
    """Empty if the family has no such role."""
    reply_start: str | None = None
    """Where that differs from how a finished turn starts."""

    @property
    def source(self) -> str:
        """In Jinja."""
        lines = ["{%- for message in messages %}"]
        for role in ("system", "user", "assistant"):
            if turn := getattr(self, role):
                before, after = (_literal(part) for part in turn.split("{}"))
                lines += [
                    f"  {{%- if message.role == '{role}' %}}",
                    f"    {{{{- {before} + message.content + {after} }}}}",
                    "  {%- endif %}",
                ]
        start = self.assistant.split("{}")[0] if self.reply_start is None else self.reply_start
        lines += [
            "{%- endfor %}",
            f"{{%- if add_generation_prompt %}}{{{{- {_literal(start)} }}}}{{%- endif %}}",
        ]
        return "\n".join(lines)


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _naming_roles(name: str, turn: str, assistant: str = "assistant") -> FamilyTemplate:
    return FamilyTemplate(
        name, *(turn.replace("ROLE", role) for role in ("user", assistant, "system"))
    )


_CHATML = _naming_roles("ChatML", "<|im_start|>ROLE\n{}<|im_end|>\n")

# The first whose token is in the vocabulary is used. Fine-tunes add ChatML's to other families'.
_BY_TOKEN = {
    "<|im_sep|>": _naming_roles("Phi-4", "<|im_start|>ROLE<|im_sep|>{}<|im_end|>"),
    "<|im_start|>": _CHATML,
    "<|eot_id|>": _naming_roles(
        "Llama 3", "<|start_header_id|>ROLE<|end_header_id|>\n\n{}<|eot_id|>"
    ),
    "<|turn>": _naming_roles("Gemma 4", "<|turn>ROLE\n{}<turn|>\n", assistant="model"),
    "<start_of_turn>": FamilyTemplate(
        "Gemma", "<start_of_turn>user\n{}<end_of_turn>\n", "<start_of_turn>model\n{}<end_of_turn>\n"
    ),
    "<|channel|>": FamilyTemplate(
        "gpt-oss",
        "<|start|>user<|message|>{}<|end|>",
        "<|start|>assistant<|channel|>final<|message|>{}<|end|>",
        "<|start|>developer<|message|>{}<|end|>",
        reply_start="<|start|>assistant",
    ),
    "<|start_of_role|>": _naming_roles(
        "Granite", "<|start_of_role|>ROLE<|end_of_role|>{}<|end_of_text|>\n"
    ),
    "<|end|>": _naming_roles("Phi-3", "<|ROLE|>\n{}<|end|>\n"),
    "<｜User｜>": FamilyTemplate(
        "DeepSeek", "<｜User｜>{}", "<｜Assistant｜>{}<｜end▁of▁sentence｜>", "{}"
    ),
    "[INST]": FamilyTemplate("Mistral", "[INST]{}[/INST]", "{}</s>"),
}
_LLAMA2 = FamilyTemplate("Llama 2", "<s>[INST] {} [/INST]", " {} </s>", reply_start="")
_ZEPHYR = _naming_roles("Zephyr", "<|ROLE|>\n{}<|endoftext|>\n")


def family_template(architecture: str, vocabulary: Vocabulary) -> FamilyTemplate:
    # StableLM 2 has ChatML's tokens, unused by its Zephyr models; its chat models have templates.
    if architecture == "stablelm":
        return _ZEPHYR
    for token, template in _BY_TOKEN.items():
        if token in vocabulary.markers:
            return template
    return _LLAMA2 if {"<s>", "</s>"} <= vocabulary.markers.keys() else _CHATML
