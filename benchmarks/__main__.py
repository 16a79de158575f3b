"""Every benchmark, one after another: `python -m benchmarks [--scale S] [--passes N]`."""

import subprocess
import sys
from pathlib import Path

from benchmarks.measure import WORK

FILES = sorted(Path(__file__).parent.glob("[!_]*.py"))
BENCHMARKS = [file.stem for file in FILES if "command(run" in file.read_text()]


def main() -> None:
    (results := WORK / "results").mkdir(parents=True, exist_ok=True)
    failed = []
    for name in BENCHMARKS:
        print(f"\n== {name}", flush=True)
        flags = [*sys.argv[1:], "--json", str(results / f"{name}.json")]
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *flags]).returncode:
            failed.append(name)
    sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
