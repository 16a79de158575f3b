"""The folder that the demo works in, which must be new, empty, or an earlier demo's."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from trajfeed.shards import UsageError

_MARKER = ".trajfeed-demo"


@contextlib.contextmanager
def demo_folder(name: str | None) -> Iterator[Path]:
    """The folder `name`, which is kept, or without one a temporary folder."""
    if name is None:
        with tempfile.TemporaryDirectory(prefix="trajfeed-demo-") as temporary:
            yield Path(temporary)
        return
    if "://" in name:
        raise UsageError("The demo needs a local folder, not a URL.")
    folder = Path(name).expanduser()
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give the demo a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    held = sorted(path.name for path in folder.iterdir())
    if held and _MARKER not in held:
        raise UsageError(
            f"{folder} holds other things, such as {held[0]!r}. Give the demo a new or empty "
            "folder, or leave the folder out."
        )
    (folder / _MARKER).write_text("`trajfeed demo` replaces trips.csv, trips and grid.json here.\n")
    yield folder
