"""Jan's thread folders: `thread.json` beside `messages.jsonl`."""

from app.chats.formats.common import ChatBuilder, Json, LeftOut
from app.chats.records import WholeChat


def read(thread: Json, messages: list[Json], folder_name: str, left_out: LeftOut) -> WholeChat:
    created = thread.get("created") or (messages[0].get("created_at") if messages else None)
    chat = ChatBuilder(("Jan", thread.get("id") or folder_name), thread.get("title"), created)
    active = {(message.get("metadata") or {}).get("activeChildId") for message in messages} - {None}
    ours: dict[object, str | None] = {}
    previous = last_question = None
    for message in messages:
        links = message.get("metadata") or {}
        role = message.get("role")
        if links.get("parentId") is not None and links["parentId"] in ours:
            parent = ours[links["parentId"]]
        elif role == "user" and links.get("parentId", "") is None:
            parent = None
        else:
            # Old threads have no links, and some replies in new ones lack theirs.
            parent = last_question if role == "assistant" else previous
        text, reasoning = _text_and_reasoning(message, left_out)
        previous = parent
        if role == "system":
            chat.system_prompt = text
        elif role not in ("user", "assistant"):
            left_out["tool result"] += 1
        elif text or reasoning:
            chosen = message.get("id") in active
            previous = chat.add(parent, role, text, reasoning, message.get("created_at"), chosen)
        if role == "user" or not links:
            last_question = previous
        ours[message.get("id")] = previous
    return chat.finish()


def _text_and_reasoning(message: Json, left_out: LeftOut) -> tuple[str, str]:
    found: dict[str, list[str]] = {"text": [], "reasoning": []}
    for part in message.get("content") or ():
        if part.get("type") in found:
            found[part["type"]].append((part.get("text") or {}).get("value") or "")
        else:
            left_out["image or file" if "image" in str(part.get("type")) else "tool call"] += 1
    return "\n\n".join(found["text"]), "\n\n".join(found["reasoning"])
