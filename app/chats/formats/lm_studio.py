"""LM Studio's `*.conversation.json`: a list of turns, each with its versions."""

from app.chats.formats.common import ChatBuilder, Json, LeftOut
from app.chats.records import WholeChat


def read(conversation: Json, file_name: str, left_out: LeftOut) -> WholeChat:
    created = conversation.get("createdAt")
    chat = ChatBuilder(("LM Studio", created or file_name), conversation.get("name"), created)
    chat.system_prompt = conversation.get("systemPrompt") or ""
    parent = None
    for turn in conversation["messages"] or ():
        following = parent
        for index, version in enumerate(turn.get("versions") or ()):
            text, reasoning = _text_and_reasoning(version, left_out)
            role = version.get("role")
            if role == "system":
                chat.system_prompt = text
            elif role not in ("user", "assistant"):
                left_out["tool result"] += 1
            elif text or reasoning:
                chosen = index == (turn.get("currentlySelected") or 0)
                added = chat.add(parent, role, text, reasoning, chosen=chosen)
                if chosen or following == parent:
                    following = added
        parent = following
    return chat.finish()


def _text_and_reasoning(version: Json, left_out: LeftOut) -> tuple[str, str]:
    texts: list[str] = []
    thoughts: list[str] = []
    for step in version.get("steps") or [version]:
        thinking = (step.get("style") or {}).get("type") == "thinking"
        for part in step.get("content") or ():
            if part.get("type") == "text":
                (thoughts if thinking else texts).append(part.get("text") or "")
            else:
                left_out["image or file" if part.get("type") == "file" else "tool call"] += 1
    return "".join(texts), "".join(thoughts)
