"""Kernels compile whatever state the disk is in."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import resource, sys
from trajfeed.shards.model.kernel import kernel

@kernel
def answer():
    return {answer}

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), -1))
print(answer(), sum(answer.stats.cache_hits.values()))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_kernel_is_kept_on_disk_and_runs_without_room_there(tmp_path):
    def run(room):
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", program, str(room)]
        return subprocess.check_output(command, env=environment, text=True).split()

    (program := tmp_path / "program.py").write_text(PROGRAM.format(answer=1))
    assert [run(0), run(-1), run(-1)] == [["1", "0"], ["1", "0"], ["1", "1"]]
    program.write_text(PROGRAM.format(answer=22))
    # There is room for numba's index, but not for the code that it points to.
    assert [run(3000), run(-1)] == [["22", "0"], ["22", "0"]]
