"""What the tests need from outside the repository: CI must have it, and a user need not."""

import os

import pytest

IN_CI = bool(os.environ.get("TRAJFEED_CI"))


def missing(reason):
    (pytest.fail if IN_CI else pytest.skip)(reason)
