"""Vector columns keep opening. `v2/vectors/` is as format version 2 saved it, and never changes."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.stored import rows
from trajfeed.shards import open_dataset, verify, write

V2 = Path(__file__).with_name("v2") / "vectors"
RELEASE = "5307eae"


def sample_rows():
    """What each dataset there holds."""
    return [
        {
            "id": f"{row:03d}",
            "goal": [row / 4, -1.5],
            "lon": [-8.6 + (row + i) / 1024 for i in range(length)],
            "lat": [41.1 + i / 2048 for i in range(length)],
            "pose": [[row, i, -i] for i in range(length)],
        }
        for row, length in enumerate([5, 1, 2, 3])
    ]


@pytest.mark.parametrize("format", ["parquet", "arrow", "tar", "indexed"])
def test_saved_vectors_open_whole_and_can_be_appended_to(format, tmp_path):
    assert rows(V2 / format) == sample_rows()
    assert verify(V2 / format) == []
    copy = shutil.copytree(V2 / format, tmp_path / "copy")
    write(open_dataset(copy), copy, append=True, shuffle=False)
    assert rows(copy) == 2 * sample_rows()


def test_release_0_1_says_that_format_2_is_too_new(tmp_path):
    old = subprocess.run(["git", "archive", RELEASE, "shards"], cwd=ROOT, capture_output=True)
    if old.returncode:
        pytest.skip("this copy has no history, and so no release 0.1.0")
    with tarfile.open(fileobj=io.BytesIO(old.stdout)) as archive:
        archive.extractall(tmp_path / "trajfeed", filter="data")
    (tmp_path / "trajfeed/__init__.py").touch()
    program = f"from trajfeed.shards import open_dataset; open_dataset({str(V2 / 'parquet')!r})"
    options = {"env": os.environ | {"PYTHONPATH": str(tmp_path)}, "cwd": tmp_path, "text": True}
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, **options)
    assert "has format version 2, and this trajfeed reads up to 1. Upgrade" in ended.stderr
