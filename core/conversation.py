"""A conversation as the engine receives it."""

from typing import Literal

from msgspec import Struct

Role = Literal["system", "user", "assistant"]


class Turn(Struct, frozen=True):
    role: Role
    text: str
    reasoning: str = ""


class Conversation(Struct, frozen=True, tag=True):
    """If the last turn is the assistant's, the model continues it instead of starting another."""

    turns: tuple[Turn, ...]
    thinking: bool = True
    """False asks the model not to reason, where its template allows that."""
