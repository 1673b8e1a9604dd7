"""How often `find_center` answers and how well, on seeded phantoms; and its time at full size."""

from __future__ import annotations

import argparse
import itertools
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import daskproc as dp
from benchmarks.center_phantoms import Phantom, air, discs, phantom, textures
from benchmarks.harness import hardware, peak_bytes, print_row, race
from daskproc.tomo.center import lazy_center
from daskproc.tomo.phantom import write_phantom


def error_of(given: Phantom) -> float:
    """In pixels, or NaN for a refusal."""
    try:
        return abs(dp.tomo.find_center(given.sinogram, angles=given.degrees) - given.center)
    except dp.DaskprocError:
        return np.nan


def trial(first_seed: int, count: int) -> bool:
    """Whether no answer is more than a pixel off, nine in ten get one, and air gets none."""
    print_row(["Phantoms", "Count", "Answered", "Median error", "Worst error"], header=True)
    holds = True
    for family in (discs, textures, air):
        errors = defaultdict(list)
        for seed in range(first_seed, first_seed + count):
            given = phantom(seed, family)
            error = error_of(given)
            for trait in ("all", *(given.traits if family is not air else ())):
                errors[trait].append(error)
        for trait, found in sorted(errors.items()):
            answers = np.array(found)[np.isfinite(found)]
            sizes = np.percentile(answers, [50, 100]).round(2) if answers.size else ["", ""]
            print_row([f"{family.__name__}, {trait}", len(found), len(answers), *sizes])
        answers = np.array(errors["all"])[np.isfinite(errors["all"])]
        is_good = len(answers) >= 0.9 * count and answers.max() <= 1
        holds &= not answers.size if family is air else bool(is_good)
    return holds


def timing() -> None:
    from algotom.prep.calculation import find_center_vo

    print_row(["1801 x 2560", "Time", "Peak", "Planned"], header=True)
    with tempfile.TemporaryDirectory() as folder:
        write_phantom(Path(folder, "scan.nxs"), (1801, 24, 2560))
        clean = dp.tomo.normalize(dp.tomo.open_scan(Path(folder, "scan.nxs")), minus_log=True)
        sinogram = clean[:, 12].compute()
        whole_turn = np.concatenate([sinogram[::2], sinogram[1::2, ::-1]])
        degrees, searches = clean.coords["angle"], itertools.count(1)
        whole = {"angles": np.r_[degrees[::2], degrees[1::2] + 180]}
        for name, data, options in [
            ("A raw half turn", clean, {}),
            ("The same, after `remove_stripes`", dp.tomo.remove_stripes(clean), {}),
            ("One sinogram of a whole turn", whole_turn, whole),
        ]:

            def run(data=data, options=options):
                # A centre is remembered, so each run asks for a slightly different search.
                search = next(searches), 2559
                assert abs(dp.tomo.find_center(data, search=search, **options) - 1279.5) <= 1

            seconds = race({"ours": run}, 2)["ours"]
            as_image = dp.concat([dp.concat([lazy_center(data, **options)], "x")], "y")
            planned = dp.save(as_image, Path(folder, "center.h5"), compute=False).plan.peak_bytes
            del as_image
            print_row(
                [name, f"{seconds:.2f} s", f"{peak_bytes(run) >> 20} MiB", f"{planned >> 20} MiB"]
            )
        seconds = race({"algotom": lambda: find_center_vo(sinogram, ncore=2)}, 1)["algotom"]
        print_row(["algotom's `find_center_vo`, of one sinogram", f"{seconds:.2f} s", "", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=10_000, help="of the first phantom")
    parser.add_argument("--count", type=int, default=300, help="of phantoms in each family")
    parser.add_argument("--timing", action="store_true", help="in place of the trial")
    options = parser.parse_args()
    print(f"{hardware()}\n")
    if options.timing:
        timing()
    elif not trial(options.seed, options.count):
        raise SystemExit("An answer is wrong, or too few phantoms got one.")


if __name__ == "__main__":
    main()
