"""A program that imports from a module of release 0.1.0 still finds its names there."""

import importlib
import importlib.metadata

import pytest

import trajfeed
from trajfeed.legacy.paths import MOVED


@pytest.mark.parametrize("old", MOVED)
def test_an_old_module_has_the_classes_and_functions_of_its_new_homes(old):
    module = importlib.import_module(f"trajfeed.{old}")
    for home in MOVED[old]:
        new = vars(importlib.import_module(f"trajfeed.{home}"))
        own = {k: v for k, v in new.items() if getattr(v, "__module__", "") == new["__name__"]}
        assert own
        assert all(getattr(module, name) is value for name, value in own.items() if name[0] != "_")
    assert not hasattr(module, "no_such_name")


def test_the_version_is_the_installed_one():
    assert trajfeed.__version__ == importlib.metadata.version("trajfeed")
