"""Today's public signatures and flags. `python -m tests.released.signatures` prints them."""

import inspect

import typer

from trajfeed import shards, stream
from trajfeed.tools.main import app

PROTOCOLS = ("__call__", "__len__", "__iter__", "__getitem__", "__getitems__", "__contains__")


def public_lines():
    for package in (shards, stream):
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            yield path + _signature(value)
            if inspect.isclass(value):
                yield from (f"{path}.{member}" for member in _members(value))
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        yield f"trajfeed {name}"
        for parameter in command.params:
            flags = [f for f in (*parameter.opts, *parameter.secondary_opts) if f.startswith("-")]
            yield from (f"trajfeed {name} {flag}" for flag in flags)


def _members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("trajfeed.")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    names.update(name for name in PROTOCOLS if issubclass(kind, dict) and hasattr(dict, name))
    for name in sorted(n for n in names if n[0] != "_" or n in PROTOCOLS):
        value = getattr(kind, name, None)
        yield name + (_signature(value) if callable(value) and name[0] != "_" else "")


def _signature(function):
    if inspect.isclass(function) and issubclass(function, Exception):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty, default=_plain(parameter.default))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _plain(default):
    literal = isinstance(default, int | float | str | tuple | None)
    return default if literal or default is inspect.Parameter.empty else ...


if __name__ == "__main__":
    print("\n".join(public_lines()))
