"""What programs and pickles of earlier releases still reach."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from trajfeed.legacy.paths import MOVED


class _OldPaths(MetaPathFinder, Loader):
    """Makes a module for an old path, which fetches each name from where it is now."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_moved = name.startswith("trajfeed.") and name.removeprefix("trajfeed.") in MOVED
        return ModuleSpec(name, self, is_package=True) if is_moved else None

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> Any:
            homes = MOVED[module.__name__.removeprefix("trajfeed.")]
            for home in () if name.startswith("__") else homes:
                if hasattr(found := importlib.import_module(f"trajfeed.{home}"), name):
                    return getattr(found, name)
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        vars(module)["__getattr__"] = find


def forward_old_paths() -> None:
    """Python asks this last, so it costs an ordinary import nothing."""
    sys.meta_path.append(_OldPaths())


def link_old_method(kind: type, new: str, old: str) -> None:
    """Let a class define a method under either name, and call its parent's under either."""
    if new in vars(kind):
        setattr(kind, old, vars(kind).get(old, vars(kind)[new]))
    elif old in vars(kind):
        setattr(kind, new, vars(kind)[old])
