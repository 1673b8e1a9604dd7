"""Every public step, reader and writer on frames of 2160 x 2560, against its oracle and its plan.

    python -m benchmarks.full_size [WORD...]

It runs the rows of tests/full_size/table.py whose titles have one of the words, or else all. It
fails if a result is wrong, or if a peak is above its plan. Linux only.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from benchmarks.harness import print_row
from tests.full_size.measuring import fault, measurements
from tests.full_size.table import ROWS


def main(words: list[str]) -> int:
    titles = [title for title in ROWS if not words or any(word in title for word in words)]
    print_row(["Job", "Peak, MiB", "Planned", "Budget", "CPU, s"], header=True)
    faults = {}
    with tempfile.TemporaryDirectory() as folder:
        for measured in measurements(titles, Path(folder)):
            if "error" not in measured:
                sizes = [measured[key] >> 20 for key in ("peak", "planned", "budget")]
                print_row([measured["title"], *sizes, f"{measured['seconds']:.1f}"])
            if problem := fault(measured):
                faults[measured["title"]] = problem
    for title, problem in faults.items():
        print(f"\n{title}: {problem}")
    return len(faults) > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
