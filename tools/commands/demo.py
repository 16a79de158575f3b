"""`trajfeed demo`."""

import shlex
from typing import Annotated

import typer

from trajfeed.tools.demo.folder import demo_folder


def demo(
    folder: Annotated[
        str | None,
        typer.Argument(
            metavar="[DIR]", help="A new or empty folder to keep the files in. Default: keep none."
        ),
    ] = None,
    trips: Annotated[int, typer.Option(min=10, help="How many trips to make up.")] = 10_000,
    epochs: Annotated[int, typer.Option(min=1, help="How long to train.")] = 3,
) -> None:
    """Make up taxi trips, build shards, and train a small model on two ranks. Needs no network."""
    with demo_folder(folder) as path:
        from trajfeed.tools.demo.preparation import prepare
        from trajfeed.tools.demo.training import train

        train(*prepare(path, trips), epochs)
    if folder is not None:
        print(f"The files are in {path}. Try: trajfeed info {shlex.quote(str(path / 'trips'))}")
