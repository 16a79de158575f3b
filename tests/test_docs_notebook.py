"""The notebook runs in a real kernel, in an empty folder, and draws its pictures."""

import nbformat
from nbclient import NotebookClient

from tests.conftest import ROOT

NOTEBOOK = ROOT / "examples" / "notebook.ipynb"


def pictures_in(notebook):
    return [
        sum("image/png" in output.get("data", {}) for output in cell.get("outputs", ()))
        for cell in notebook.cells
    ]


def test_it_runs_and_draws_the_pictures_that_it_is_stored_with(tmp_path, monkeypatch):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    stored = pictures_in(notebook)
    for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_DATA_DIR"):  # not a developer's own kernel
        monkeypatch.setenv(name, str(tmp_path))
    resources = {"metadata": {"path": str(tmp_path)}}
    NotebookClient(notebook, startup_timeout=300, resources=resources).execute()
    assert pictures_in(notebook) == stored
    assert sum(stored) >= 3


def test_it_stays_small():
    assert NOTEBOOK.stat().st_size < 200_000
