"""Running a function of a test module on real ranks, under torchrun on loopback."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

from tests.servers.s3 import free_port

ROOT = Path(__file__).resolve().parents[3]


def run_python(arguments, folder, *, ranks=None, fails=False):
    """Runs Python alone, or on `ranks` ranks. `folder` stands in for the temporary folder."""
    command = [sys.executable]
    if ranks:
        command += ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
        command += [f"--master-port={free_port()}"]
    settings = {"TMPDIR": str(folder), "MASTER_ADDR": "127.0.0.1", "CUDA_VISIBLE_DEVICES": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command += map(str, arguments)
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | settings, **pipes) as process:
        try:
            output = process.communicate(timeout=500)[0]
        finally:
            process.terminate()  # not kill: torchrun must get to end its ranks
    assert (process.returncode != 0) == fails, output
    return output


def launch(ranks, job, folder, /, *, fails=False, **arguments):
    """What `job(**arguments)` returns on each rank, by way of JSON. Paths arrive as text."""
    call = {"module": job.__module__, "name": job.__name__, "arguments": arguments}
    output = run_python(
        ["-m", __name__, folder, json.dumps(call, default=str)], folder, ranks=ranks, fails=fails
    )
    if fails:
        return output
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(ranks)]


def _main():
    import torch.distributed as dist
    import torch.distributed.nn  # noqa: F401 (imported later, it would keep the group alive)

    folder, call, rank = Path(sys.argv[1]), json.loads(sys.argv[2]), os.environ["RANK"]
    result = getattr(importlib.import_module(call["module"]), call["name"])(**call["arguments"])
    (folder / f"rank-{rank}.json").write_text(json.dumps(result))
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    _main()
