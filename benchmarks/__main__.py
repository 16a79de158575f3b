"""Every benchmark, one after another: `python -m benchmarks [--scale S] [--passes N]`."""

import subprocess
import sys

from benchmarks.measure import WORK

BENCHMARKS = (
    "t2vec",
    "tuler",
    "transforms",
    "loading",
    "planning",
    "cloud",
    "training",
    "building",
)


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
