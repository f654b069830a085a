"""Asks before a chat that was kept on this computer first leaves it."""

from PySide6.QtWidgets import QWidget

from app.remote.servers import RemoteServer
from app.ui.kit.controls import Action
from app.ui.kit.dialogs import confirm


def ask_to_send(parent: QWidget, server: RemoteServer, send: Action) -> None:
    words = (
        f"To reply, {server.host} needs this chat's earlier messages, attached files and system "
        "prompt. Whoever runs that server can read them."
    )
    if server.can_be_overheard:
        words += " They are not encrypted on the way."
    confirm(parent, f"Send this chat to {server.host}?", words, "Send the chat", send)
