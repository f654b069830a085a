"""The engine's saved states of chats: how much room they get, and their removal."""

from app.chats.store import ChatStore
from app.model_host import ModelHost
from app.paths import cache_folder
from app.settings import Preferences
from core.protocol import Keeping
from core.saved_chats import SavedChats


def keeping_for(chat_id: str, preferences: Preferences) -> Keeping | None:
    limit = preferences.saved_states_gigabytes * 10**9
    return Keeping(chat_id, limit) if limit else None


def saved_states() -> SavedChats:
    return SavedChats(cache_folder())


def forget_deleted(store: ChatStore, host: ModelHost) -> None:
    def forget() -> None:
        saved_states().keep_only(chat.id for chat in store.chats() if chat.deleted is None)

    forget()
    # A reply that the deletion has just stopped is saved after it ends.
    host.wait_for_queue()
    forget()
