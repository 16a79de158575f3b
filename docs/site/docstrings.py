"""A griffe extension, which shows docstrings as the reference needs them."""

from typing import Any

import griffe


class Examples(griffe.Extension):
    """Google's style heads a session "Example:", but griffe takes only "Examples:" for one."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
