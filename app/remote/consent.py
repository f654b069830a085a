"""Whether a chat has something that a server has not been sent yet."""

from app.chats.records import Message
from app.chats.tree import Tree
from app.remote.servers import RemoteServer


def is_news_to(server: RemoteServer, tree: Tree, last: Message | None) -> bool:
    """`last` ends the history that would go out. A server that wrote it, or replied to it, has
    had all of that."""
    if last is None:
        return False
    replies = [last] if last.role == "assistant" else tree.children(last.id)
    return all(reply.details.server != server.address for reply in replies)
