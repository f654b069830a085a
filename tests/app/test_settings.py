from pathlib import Path

from app.chats.records import ChatSettings
from app.settings import Preferences, SettingsStore, with_changes
from core.options import LoadOptions, Sampling


def test_settings_come_back(store):
    settings = SettingsStore(store.database)
    settings.change(
        preferences=Preferences(theme="dark"), presets={"Ž": ChatSettings(thinking=False)}
    )
    settings.change_layout(geometry=b"\x00\xff")
    settings.change_model(Path("田中.gguf"), load=LoadOptions(context=77), pinned=True)
    again = SettingsStore(store.database).current
    assert again == settings.current
    assert again.for_model(Path("田中.gguf")).load.context == 77


def test_later_changes_win_and_unusable_ones_are_skipped():
    layers = ({"top_k": 5, "temperature": 0.1}, {"temperature": 2, "top_k": -1, "mirostat": 2})
    assert with_changes(Sampling(top_p=0.5), *layers) == Sampling(top_p=0.5, top_k=5, temperature=2)
