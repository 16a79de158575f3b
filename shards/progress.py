"""How long work reports its progress."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, int, int | None], None]
"""Called as `progress(stage, done, total)`; `total` is None where it is not known."""


def silent(stage: str, done: int, total: int | None) -> None:
    """The default: report nothing."""
