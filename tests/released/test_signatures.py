"""Programs keep working: what `signatures.txt` lists may grow, but never change or go."""

import ast
from pathlib import Path

import pytest

from tests.released.signatures import public_lines


def by_name(lines):
    return {line.partition("(")[0]: line.partition("(")[2][:-1] for line in lines}


def parameters(text):
    """The positional names in order, and each name's default: None if it has none."""
    found = ast.parse(f"def f({text}): pass").body[0].args
    positional = [p.arg for p in (*found.posonlyargs, *found.args)]
    defaults = [None] * (len(positional) - len(found.defaults)) + found.defaults + found.kw_defaults
    names = [*positional, *(p.arg for p in found.kwonlyargs)]
    rest = {star: "()" for star, given in (("*", found.vararg), ("**", found.kwarg)) if given}
    return positional, {
        n: d and ast.unparse(d) for n, d in zip(names, defaults, strict=True)
    } | rest


def still_works(old, new):
    (old_order, old_defaults), (new_order, new_defaults) = parameters(old), parameters(new)
    return (
        new_order[: len(old_order)] == old_order
        and all(n in new_defaults and d in (None, new_defaults[n]) for n, d in old_defaults.items())
        and all(default for name, default in new_defaults.items() if name not in old_defaults)
    )


RELEASED = by_name(Path(__file__).with_name("signatures.txt").read_text().splitlines())


def test_every_released_call_and_flag_still_works():
    today = by_name(public_lines())
    assert [
        n for n, old in RELEASED.items() if n not in today or not still_works(old, today[n])
    ] == []


def test_every_public_name_is_listed():
    assert by_name(public_lines()).keys() - RELEASED.keys() == set()


@pytest.mark.parametrize(
    ("new", "works"),
    [
        ("a, b=1, *, c=2, d=3", True),
        ("a=0, b=1, c=2", True),
        ("a, b=1", False),
        ("a, *, b=1, c=2", False),
        ("a, b=5, *, c=2", False),
        ("a, b=1, *, c=2, d", False),
        ("z, b=1, *, c=2", False),
    ],
)
def test_the_comparison_tells_a_break_from_an_addition(new, works):
    assert still_works("a, b=1, *, c=2", new) == works
