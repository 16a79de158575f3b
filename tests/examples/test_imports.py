"""An example can be copied out of the repository, since it uses only what is public."""

import ast
import importlib

import pytest

from tests.conftest import ROOT

PUBLIC = {
    "trajfeed.shards",
    "trajfeed.shards.synthetic",
    "trajfeed.stream",
    "trajfeed.stream.integrations.huggingface",
}


@pytest.mark.parametrize("file", sorted((ROOT / "examples").glob("*.py")), ids=lambda f: f.name)
def test_an_example_imports_nothing_private(file):
    nodes = ast.walk(ast.parse(file.read_text()))
    ours = [n for n in nodes if isinstance(n, ast.ImportFrom) and n.module.startswith("trajfeed")]
    assert ours
    for node in ours:
        assert node.module in PUBLIC
        module = importlib.import_module(node.module)
        names = getattr(module, "__all__", [name for name in dir(module) if name[0] != "_"])
        assert {alias.name for alias in node.names} <= set(names)
