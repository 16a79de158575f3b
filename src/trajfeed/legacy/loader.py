"""A StreamLoader that release 0.1.0 pickled."""

from collections.abc import Callable
from typing import Any

_CURSOR_FIELDS = {
    "start": "_start",
    "reached": "_position",
    "stream_settings": "_stream_settings",
    "jumps": "_iteration",
    "restarts": "_restarts",
    "loaded": "_loaded",
    "trainer_ahead": "_trainer_ahead",
}


def upgraded_loader(state: dict[str, Any], cursor: Callable[..., Any]) -> dict[str, Any]:
    """Its attributes as a loader has them today. Today's are returned as they are."""
    if "_cursor" in state:
        return state
    state = {name: value for name, value in state.items() if name != "_pipeline"}
    values = {new: state.pop(old) for new, old in _CURSOR_FIELDS.items()}
    values["step"] = values["reached"].step
    values["taken"] = values["step"] - values["start"].step
    own = {"_cursor": cursor(state["stream"].shared_epoch, **values)}
    return state | own | {"_threads": None, "_device": None}
