"""Every public name has a docstring with its arguments and an example, and every example runs."""

import doctest
import importlib
import inspect
import re

import pytest

from tests.conftest import ROOT
from tests.manual import run_alone, uses_a_trainer

PUBLIC = ("trajfeed.shards", "trajfeed.stream", "trajfeed.stream.integrations.huggingface")
MODULES = [
    ".".join(("trajfeed", *file.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__")
    for folder in ("shards", "stream", "tools")
    for file in sorted((ROOT / folder).rglob("*.py"))
    if ">>> " in file.read_text()
]
ALONE = """
import doctest, importlib
result = doctest.testmod(importlib.import_module({!r}), optionflags=doctest.ELLIPSIS)
assert result.attempted and not result.failed
"""


def faults_of(thing, *, needs_example):
    """What the docstring of a class, function or property lacks."""
    text = inspect.cleandoc(thing.__doc__ or "")
    if not text:
        return ["a docstring"]
    faults = []
    if (needs_example or ">>> " in text) and not re.search(
        r"^Example:\n(.*\n)*? +>>> ", text, re.M
    ):
        faults.append("an `Example:` section with >>>")
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    if callable(thing) and not is_error:
        section = re.search(r"^Args:\n((?: .*\n?)+)", text, re.M)
        told = set(re.findall(r"^    \**(\w+):", section[1] if section else "", re.M))
        taken = set(inspect.signature(thing).parameters) - {"self"}
        faults += [f"`{name}` under Args" for name in sorted(taken - told)]
        faults += [f"the argument `{name}`, which Args has" for name in sorted(told - taken)]
    return faults


def members_of(kind):
    """A class's public methods and properties. An override is told of where it was first made."""
    for owner in kind.__mro__:
        for name, member in vars(owner).items():
            is_first = not any(hasattr(base, name) for base in owner.__bases__)
            is_ours = owner.__module__.startswith("trajfeed") and not name.startswith("_")
            if is_ours and is_first and isinstance(member, property):
                yield f"{owner.__name__}.{name}", member
            elif is_ours and is_first and isinstance(member, classmethod | staticmethod):
                yield f"{owner.__name__}.{name}", member.__get__(None, owner)
            elif is_ours and is_first and inspect.isfunction(member):
                yield f"{owner.__name__}.{name}", member


@pytest.mark.parametrize("package", PUBLIC, ids=lambda name: name.rpartition(".")[2])
def test_every_public_name_has_its_arguments_and_an_example(package):
    module, faults = importlib.import_module(package), {}
    for name in module.__all__:
        thing = getattr(module, name)
        faults[name] = faults_of(thing, needs_example=True)
        for label, member in members_of(thing) if inspect.isclass(thing) else ():
            faults[label] = faults_of(member, needs_example=name == "Dataset" and callable(member))
    lines = [f"{name} lacks {', '.join(found)}" for name, found in faults.items() if found]
    assert not lines, "\n" + "\n".join(lines)


def test_a_docstring_that_falls_short_is_found():
    def crop(length, where):
        """Keeps a run.

        Args:
            length: In points.
            seed: It was removed.
        """

    assert faults_of(crop, needs_example=True) == [
        "an `Example:` section with >>>",
        "`where` under Args",
        "the argument `seed`, which Args has",
    ]
    assert faults_of(lambda: None, needs_example=False) == ["a docstring"]


@pytest.mark.parametrize("name", MODULES, ids=lambda name: name.removeprefix("trajfeed."))
def test_the_examples_run(name, tmp_path, monkeypatch):
    """Each in an empty folder, and with only the names that it imports, as a reader would."""
    module = importlib.import_module(name)
    tests = [test for test in doctest.DocTestFinder().find(module) if test.examples]
    assert tests
    if uses_a_trainer("".join(example.source for test in tests for example in test.examples)):
        (tmp_path / "examples.py").write_text(ALONE.format(name))
        run_alone(tmp_path / "examples.py")
        return
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    for test in tests:
        (tmp_path / test.name).mkdir()
        monkeypatch.chdir(tmp_path / test.name)
        test.globs = {"__name__": "__main__"}
        runner.run(test, out=report.append)
    assert not report, "".join(report)
