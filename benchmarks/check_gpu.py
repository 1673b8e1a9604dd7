"""All that there is to learn about an OpenCL device, in one report: `make check-gpu`.

python -m benchmarks.check_gpu [REPORT] runs the tests, the tuner and the benchmark in a checkout.
It needs NumPy, Numba, Dask, pyopencl and pytest, and neither a network nor an install of daskproc.
"""

from __future__ import annotations

import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import hardware

ROOT = Path(__file__).parent.parent


class Check(NamedTuple):
    title: str
    arguments: str  # of Python
    limit: int  # seconds. Together they come to under ten minutes.


CHECKS = [
    # The race tests run on a simulator, and say nothing about the device.
    Check("Tests", "-m pytest -q --tb=short tests/opencl --ignore tests/opencl/test_races.py", 330),
    Check("Devices and tuning", "-m daskproc devices --tune", 170),
    Check("Benchmark", "-m benchmarks.opencl --without-peers", 90),
]


def run(check: Check) -> tuple[str, str]:
    """The verdict on a check, and all that it printed."""
    try:
        done = subprocess.run(
            [sys.executable, "-u", *check.arguments.split()],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=check.limit,
        )
    except subprocess.TimeoutExpired as stopped:
        return "stopped at its time limit", (stopped.output or b"").decode(errors="replace")
    verdict = f"failed with status {done.returncode}" if done.returncode else "passed"
    return verdict, done.stdout.decode(errors="replace")


def main(report: Path) -> int:
    report.parent.mkdir(parents=True, exist_ok=True)
    heading = f"# OpenCL check\n\n{datetime.now(UTC):%Y-%m-%d %H:%M} UTC. {hardware()}\n"
    verdicts, sections = [], []
    for check in CHECKS:
        print(f"{check.title}: ", end="", flush=True)
        started = time.monotonic()
        verdict, output = run(check)
        outcome = f"{verdict}, after {time.monotonic() - started:.0f} s"
        print(outcome)
        verdicts.append(verdict)
        sections.append(
            f"## {check.title}: {outcome}\n\n"
            f"```text\n$ python {check.arguments}\n{output.rstrip()}\n```\n"
        )
        report.write_text("\n".join([heading, *sections]), encoding="utf-8")
    print(f"The report is {report}")
    return 0 if set(verdicts) == {"passed"} else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "build/gpu-report.md"))
