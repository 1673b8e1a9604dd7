"""The steps on whole projections and on tiles, each on one core, beside its peer."""

from __future__ import annotations

import time
from collections.abc import Callable

import dask.array as da
import numpy as np
from discorpy.post.postprocessing import unwarp_image_backward
from nabu.preproc.phase import PaganinPhaseRetrieval

import daskproc as dp
from benchmarks.harness import hardware, print_row, race

FRAMES, SHAPE = 6, (2160, 2560)
CENTER, FACTORS = (1280, 1080), [1.00015076, 1.9289e-06, -2.4325e-08, 1.00439e-11, -3.99352e-15]


def transmissions() -> np.ndarray:
    """A ball before a background that is brighter at one side, with noise."""
    y, x = np.ogrid[: SHAPE[0], : SHAPE[1]]
    depth = np.sqrt(np.maximum(1 - ((y - 1000) ** 2 + (x - 1300) ** 2) / 800**2, 0)) + x / 1e4
    noise = np.random.default_rng(0).standard_normal((FRAMES, *SHAPE), "f4")
    return np.exp(-depth).astype("f4") + 0.01 * noise


def compare(job: str, lazily: Callable[[], dp.Data], peer: str, for_frame: Callable) -> None:
    """Ours includes its planning and its set-up. The peer gets two of the frames."""
    values = transmissions()

    def ours() -> np.ndarray:
        return lazily().compute(scheduler="sync")

    def theirs() -> list[np.ndarray]:
        return [for_frame(frame) for frame in values[:2]]

    difference = np.abs(ours()[:2] - theirs()).max()
    assert difference < 1e-4
    best = race({"ours": ours, "theirs": theirs}, 2, time.process_time)
    mine, other = best["ours"] / FRAMES, best["theirs"] / 2
    cells = f"{mine:.3g} s", f"{peer}: {other:.3g} s", f"{other / mine:.1f}x", f"{difference:.1g}"
    print_row([job, *cells])


def main() -> None:
    data = dp.from_array(transmissions(), dims=("angle", "y", "x"))
    geometry = {"energy": 25, "distance": 0.3, "pixel_size": 0.65e-6}
    nabu = PaganinPhaseRetrieval(SHAPE, delta_beta=250, fft_num_threads=1, **geometry)
    print(f"{hardware()}\n")
    print_row(["One frame", "daskproc", "Peer", "Speed-up", "Largest difference"], header=True)
    compare(
        "retrieve_phase",
        lambda: dp.tomo.retrieve_phase(data, 250, **geometry),
        "nabu",
        lambda frame: nabu.apply_filter(frame).copy(),
    )
    compare(
        "undistort",
        lambda: dp.tomo.undistort(data, FACTORS, center=CENTER),
        "discorpy",
        lambda frame: unwarp_image_backward(frame, *CENTER, FACTORS),
    )
    compare("minus_log", lambda: dp.tomo.minus_log(data), "NumPy", lambda frame: -np.log(frame))
    compare(
        "map_tiles of np.negative, 256 x 256",
        lambda: dp.map_tiles(np.negative, data, (256, 256), 16),
        "Dask's map_overlap",
        lambda frame: (
            da.from_array(frame, 240)
            .map_overlap(np.negative, depth=8, boundary="reflect")
            .compute(scheduler="sync")
        ),
    )


if __name__ == "__main__":
    main()
