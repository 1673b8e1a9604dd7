"""Savu's process lists. Each oracle is the arithmetic of a plugin, on NumPy and its relatives."""

import json

import h5py
import mrcfile
import numpy as np
import pytest
import pywt
import tifffile
from algotom.prep import removal
from discorpy.post.postprocessing import unwarp_image_backward
from scipy import ndimage, signal
from skimage import measure, transform

import daskproc as dp
from daskproc.tomo.phantom import lay_out
from tests.support import cli_here

pytestmark = pytest.mark.filterwarnings("ignore:this differs from Savu")

CORRECTION = "DarkFlatFieldCorrection", {}
CENTER, HALF_TURN = 24, np.linspace(0, 180, 61)


def write_scan(path, counts, flats, darks, degrees):
    """With half of the flats before the projections, and the others after them."""
    stacks = darks, flats[: len(flats) // 2], counts, flats[len(flats) // 2 :]
    keys = np.repeat([2, 1, 0, 1], list(map(len, stacks)))
    angles = np.zeros(len(keys))
    angles[keys == 0] = degrees
    with h5py.File(path, "w") as file:
        lay_out(file, keys, angles, counts.shape[1:], {})[...] = np.concatenate(stacks)
        file["entry/instrument/detector/x_pixel_size"] = 6.5
        file["entry/instrument/detector/x_pixel_size"].attrs["units"] = "um"
        file.create_group("entry1").attrs["NX_class"] = "NXentry"
        file.move("entry", "entry1/tomo_entry")
    return path


class Bench:
    """A scan of rods, of 11 x 51 pixels, and a way to run plugins on it."""

    def __init__(self, folder, degrees=HALF_TURN, center=CENTER, lean=0):
        self.folder, rng = folder, np.random.default_rng(0)
        radians, depth = np.radians(degrees)[:, None, None], 0
        columns = np.arange(51) - center - lean * np.arange(-5, 6)[:, None]
        for x, y, radius in (0, 0, 17), (6, 5, 4), (-8, 2, 3):
            miss = columns - x * np.cos(radians) - y * np.sin(radians)
            depth = depth + 0.04 * np.sqrt(np.maximum(radius**2 - miss**2, 0))
        self.counts = rng.poisson(100 + 40000 * np.exp(-depth))
        self.flats = rng.poisson(40100, (4, 11, 51)) + np.repeat([-300, 300], 2)[:, None, None]
        self.darks = rng.poisson(100, (2, 11, 51))
        self.scan = write_scan(folder / "scan.nxs", self.counts, self.flats, self.darks, degrees)
        self.clean = corrected(self.counts, self.flats, self.darks)
        self.out = folder / "out" / "scan"

    def listed(self, *plugins, **loader):
        with h5py.File(path := self.folder / "list.nxs", "w") as file:
            for number, (name, parameters) in enumerate([("NxtomoLoader", loader), *plugins], 1):
                group = file.create_group(f"entry/plugin/{number:4} ")
                group["name"], group["active"] = np.array([name], "S"), [True]
                group["data"] = np.array([json.dumps(parameters)], "S")
        return path

    def run(self, *plugins, result="result.nxs", **loader):
        dp.run(self.listed(*plugins, **loader), self.scan, self.folder / "out", overwrite=True)
        return dp.open(self.out / result).compute()


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def corrected(counts, flats, darks):
    return (counts - darks.mean(0)) / (flats.mean(0) - darks.mean(0))


def fbp(attenuations, center=CENTER):
    centred = ndimage.shift(attenuations, (0, 25 - center), order=1, mode="nearest")
    return transform.iradon(centred.T, HALF_TURN, filter_name="hann")


def assert_alike(image, wanted):
    assert np.abs(image - wanted)[10:-10, 10:-10].max() < 0.05 * np.abs(wanted).max()


def test_the_loader(bench):
    with h5py.File(other := bench.folder / "references.h5", "w") as file:
        file["white"], file["black"] = bench.flats // 2, bench.darks
    references = {"flat": [str(other), "white", 2], "dark": [str(other), "/black", 0.5]}
    bounds = "DarkFlatFieldCorrection", {"lower_bound": 0.5, "upper_bound": None}
    found = bench.run(bounds, preview=["0:end:2", "mid-1:mid+2", "3:-1"], **references)
    wanted = corrected(bench.counts, bench.flats // 2 * 2, bench.darks / 2).clip(0.5)
    assert np.allclose(found, wanted[::2, 4:7, 3:])
    found = bench.run(CORRECTION, ignore_flats=[1])
    assert np.allclose(found, corrected(bench.counts, bench.flats[2:], bench.darks))
    with h5py.File(bench.scan, "a") as file:
        file["other_key"] = [2, 2, 1, 1, 3] + [0] * 60 + [1, 1]
    assert np.array_equal(bench.run(image_key_path="other_key"), bench.counts[1:])


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("np.linspace(-90, 90, 61)", np.linspace(-90, 90, 61)),
        ("numpy.linspace(0, 183, num=61, endpoint=False)", np.arange(61) * 3),
        ("np.arange(10, -20.2, -0.5)", np.arange(10, -20.2, -0.5)),
        ("np.arange(0, 180 + 1, 180 / 60)", np.arange(61) * 3),
        (f"np.array({list(range(61))})", np.arange(61)),
        ("entry1/encoder", np.arange(61) * 2.5),
    ],
)
def test_angles(bench, text, wanted):
    with h5py.File(bench.scan, "a") as file:
        file["entry1/encoder"] = np.arange(-4, 63) * 2.5  # for the flats and darks too
    bench.run(angles=text)
    assert np.allclose(dp.open(bench.out / "result.nxs").coords["angle"], wanted)


def test_the_dezinger_treats_flats_and_darks_and_can_be_swept(bench):
    def dezingered(stack, mu):
        medians = ndimage.median_filter(stack, 3, mode="nearest")
        return np.where(np.abs(stack - medians) >= mu * stack.std(), medians, stack)

    found = bench.run(("DezingerGpu", {"kernel_size": 3, "outlier_mu": "0.1;1"}), CORRECTION)
    for place, mu in enumerate([0.1, 1]):
        stacks = (dezingered(stack, mu) for stack in (bench.counts, bench.flats, bench.darks))
        assert np.allclose(found[..., place], corrected(*stacks))


def test_the_simple_dezinger_looks_along_the_angles_and_counts_in_counts(bench):
    medians = ndimage.median_filter(bench.counts, (5, 1, 1), mode="nearest")
    found = bench.run(("DezingerSimple", {"outlier_mu": 200, "kernel_size": 4}))
    assert np.array_equal(found, np.where(abs(bench.counts - medians) > 200, medians, bench.counts))


def paganin(image, ratio, increment):
    padded = np.pad(image, [(5, 5), (7, 7)], "edge")
    squares = np.add.outer(*(np.fft.fftfreq(length, 3e-6) ** 2 for length in padded.shape))
    divisor = (1 + ratio * squares * 1240e-9 / 30e3 * 0.5 * np.pi) * (1 + 1j)
    result = np.abs(np.fft.ifft2(np.fft.fft2(padded) / divisor))
    return -0.5 * ratio * np.log(result + increment)[5:-5, 7:-7]


@pytest.mark.parametrize("increment", [0, 1])
def test_paganin_has_savus_scale_for_each_swept_ratio(bench, increment):
    parameters = {"Ratio": "50:151:100;", "Energy": 30, "Distance": 0.5, "Resolution": 3}
    parameters |= {"Padtopbottom": 5, "Padleftright": 7, "increment": increment}
    found = bench.run(CORRECTION, ("PaganinFilter", parameters))
    for place, ratio in enumerate([50, 150]):
        assert np.allclose(found[9, ..., place], paganin(bench.clean[9], ratio, increment), 1e-4)


def raven(sinogram):
    spectrum = np.fft.fftshift(np.fft.fft2(np.pad(sinogram, 6, "edge")))
    row, column = (length // 2 for length in spectrum.shape)
    window = 1 / (1 + ((np.arange(spectrum.shape[1]) - column) / 9) ** 8)
    spectrum[row - 2 : row + 3] *= window * (1 + 1j)
    return np.fft.ifft2(np.fft.ifftshift(spectrum)).real[6:-6, 6:-6]


def fresnel(sinogram):
    window = np.fft.ifftshift(np.pad(1 + 30 * ((np.arange(51) - 25) / 51) ** 2, 5, "edge"))
    spectra = np.fft.fft(np.pad(-np.log(sinogram), [(0, 0), (5, 5)], "edge"))
    return np.exp(-np.fft.ifft(spectra / window).real[:, 5:-5])


def normalized(sinogram):
    return sinogram + ndimage.gaussian_filter(sinogram.mean(0), 4) - sinogram.mean(0)


def sorted_medians(sinogram):
    medians = ndimage.median_filter(np.sort(sinogram, 0), (1, 7))
    return np.take_along_axis(medians, sinogram.argsort(0).argsort(0), 0)


def gaussian_in_the_spectrum(values, axis, sigma):
    length = values.shape[axis]
    signs, window = (-1.0) ** np.arange(length), signal.windows.gaussian(length, sigma)
    lines = np.moveaxis(values, axis, -1)
    return np.moveaxis(np.fft.ifft(np.fft.fft(lines * signs) * window) * signs, -1, axis)


def filtered(sinogram):
    padded = np.pad(sinogram, [(6, 6), (0, 0)], "reflect")
    smooth = gaussian_in_the_spectrum(padded, 0, 2).real[6:-6]
    return sorted_medians(smooth) + sinogram - smooth


def fitted(sinogram):
    fit = signal.savgol_filter(sinogram, 61, 3, axis=0, mode="mirror")
    padded = np.pad(np.pad(fit, [(0, 0), (6, 6)], "edge"), [(6, 6), (0, 0)], "mean")
    smooth = gaussian_in_the_spectrum(gaussian_in_the_spectrum(padded, 0, 20), 1, 8).real
    smooth = smooth[6:-6, 6:-6]
    return sinogram / fit * smooth * fit.mean() / smooth.mean()


def regularized(sinogram):
    tau, (i, j) = 2 * np.arcsinh(0.1 / 2), np.ogrid[:51, :51]
    green = np.cosh((50 - abs(i - j)) * tau) + np.cosh((51 - i - j) * tau)
    green *= np.tanh(tau / 2) / (0.01 * np.sinh(51 * tau))
    curvature = np.diff(np.pad(-np.log(sinogram).mean(0), 1, "edge"), 2)
    return sinogram * np.exp(-green @ curvature)


def wavelet_damped(sinogram):
    padded = np.pad(np.pad(sinogram, [(4, 4), (0, 0)], "mean"), [(0, 0), (4, 4)], "edge")
    smooth, *levels = pywt.wavedec2(padded, "db2", level=2)  # of 36 and of 19 rows
    for _, vertical, _ in levels:
        cycles = np.arange(1 - len(vertical), len(vertical), 2)[:, None] / 2
        spectrum = np.fft.fftshift(np.fft.fft2(vertical)) * (1 - np.exp(-(cycles**2) / 8))
        vertical[...] = np.fft.ifft2(np.fft.ifftshift(spectrum)).real
    return pywt.waverec2([smooth, *levels], "db2")[4:65, 4:55]


@pytest.mark.parametrize(
    ("name", "parameters", "oracle"),
    [
        ("RingRemovalFiltering", {"sigma": 2, "size": 7}, filtered),
        ("RingRemovalFitting", {"sigmax": 8, "sigmay": 20, "order": 3}, fitted),
        ("RingRemovalRegularization", {"alpha": 0.01}, regularized),
        (
            "RingRemovalWaveletfft",
            {"nvalue": 2, "sigma": 2, "level": 2, "padFT": 4},
            wavelet_damped,
        ),
        ("RavenFilter", {"uvalue": 9, "vvalue": 2, "nvalue": 4, "padFT": 6}, raven),
        ("FresnelFilter", {"ratio": 30, "pattern": "SINOGRAM"}, fresnel),
        ("RingRemovalNormalization", {"radius": 4}, normalized),
        ("RingRemovalSorting", {"size": 7.0}, sorted_medians),
        (
            "RemoveAllRings",
            {"sm_size": 5, "la_size": 15, "snr": 2},
            lambda sinogram: removal.remove_all_stripe(sinogram, 2, 15, 5),
        ),
        (
            "RemoveLargeRings",
            {"size": 15, "snr": 0.5},
            lambda sinogram: removal.remove_large_stripe(sinogram, 1, 15),
        ),
        (
            "RemoveUnresponsiveAndFluctuatingRings",
            {"size": 15, "residual": False},
            lambda sinogram: removal.remove_dead_stripe(sinogram, 3, 15, False),
        ),
        (
            "MedianFilter",
            {"kernel_size": 2, "kernel_dimension": "2D", "pattern": "SINOGRAM"},
            lambda sinogram: ndimage.median_filter(sinogram, 3, mode="nearest"),
        ),
    ],
)
def test_a_filter_of_sinograms(bench, name, parameters, oracle):
    found = bench.run(CORRECTION, (name, parameters))[:, 4]
    assert np.mean(np.abs(found - oracle(bench.clean[:, 4])) < 1e-5) > 0.99  # but for ties


@pytest.mark.parametrize(
    ("name", "parameters", "oracle"),
    [
        (
            "CameraRotCorrection",
            {"angle": 4, "crop_edges": 1},
            lambda image: transform.rotate(image, 4, center=(4.5, 24.5), mode="reflect")[
                1:-1, 1:-1
            ],
        ),
        (
            "CameraRotCorrection",
            {
                "angle": -3,
                "use_auto_centre": False,
                "center_x": 20,
                "centre_y": 6,
                "auto_crop": True,
            },
            lambda image: transform.rotate(image, -3, center=(6, 20), mode="reflect")[2:, 1:48],
        ),
        (
            "DistortionCorrection",
            {
                "polynomial_coeffs": "(1.01, -2e-3)",
                "centre_from_left": 20,
                "center_from_top": 6,
                "crop_edges": 2,
            },
            lambda image: unwarp_image_backward(image, 20, 6, [1.01, -2e-3])[2:-2, 2:-2],
        ),
        ("DownsampleFilter", {}, lambda image: measure.block_reduce(image[::-1], 3, np.mean)),
        (
            "DownsampleFilter",
            {"bin_size": 2, "mode": "median", "flip_updown": False, "flip_leftright": True},
            lambda image: measure.block_reduce(image[:, ::-1], 2, np.median),
        ),
        (
            "DownsampleFilter",
            {"bin_size": 1, "rotate_angle": 10},
            lambda image: ndimage.rotate(image, 10, reshape=False, order=1, mode="nearest")[::-1],
        ),
        ("RescaleIntensity", {"min_value": 0.5, "max_value": 1}, lambda i: (2 * i - 1).clip(0, 1)),
    ],
)
def test_a_filter_of_projections(bench, name, parameters, oracle):
    assert np.allclose(
        bench.run(CORRECTION, (name, parameters))[7], oracle(bench.clean[7]), 0, 1e-5
    )


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("AstraReconGpu", {"algorithm": "FBP_CUDA", "FBP_filter": "hann"}),
        ("TomopyRecon", {"filter_name": "hann", "centre_of_rotation": {"0": 24, "10": 24}}),
        ("ScikitimageFilterBackProjection", {"filter": "hann", "log_func": "-np.log(sino)"}),
    ],
)
def test_slices_are_attenuations_for_each_pixel(bench, name, parameters):
    found = bench.run(CORRECTION, (name, {"centre_of_rotation": CENTER} | parameters))
    assert_alike(found[5], fbp(-np.log(bench.clean[:, 5])))


@pytest.mark.parametrize(
    "recon",
    [
        ("TomopyRecon", {"filter_name": "parzen"}),
        ("TomopyRecon", {"filter_name": "butterworth"}),
        ("TomobarRecon3d", {"reconstruction_method": "FBP3D", "algorithm_iterations": 15}),
    ],
)
def test_further_filters_keep_the_scale(bench, recon):
    found = bench.run(CORRECTION, (recon[0], recon[1] | {"centre_of_rotation": CENTER}))
    assert np.median(found[5, 28:36, 20:30]) == pytest.approx(0.02, rel=0.07)


def test_a_formula_without_a_logarithm(bench):
    settings = {"FBP_filter": "hann", "centre_of_rotation": CENTER}
    found = bench.run(CORRECTION, ("AstraReconCpu", settings | {"log_func": "-sino + 1"}))
    assert_alike(found[5], fbp(1 - bench.clean[:, 5]))


def test_the_settings_of_a_reconstruction(bench):
    settings = {"FBP_filter": "hann", "log_func": "np.nan_to_num(-np.log(0.5 + sino / 2)) * 2"}
    settings |= {"preview": [":", "5", ":"], "centre_of_rotation": "0;24", "ratio": 0.6}
    found = bench.run(CORRECTION, ("AstraReconCpu", settings))[0]
    rows, columns = np.ogrid[-25:26, -25:26]
    for place, center in enumerate([25.5, 24]):
        wanted = fbp(-2 * np.log(0.5 + bench.clean[:, 5] / 2), center)
        assert np.array_equal(found[..., place] != 0, np.hypot(rows, columns) <= 15)
        assert np.abs(found[..., place] - wanted)[15:-15, 15:-15].max() < 0.005
    limited = bench.run(CORRECTION, ("AstraReconCpu", settings | {"force_zero": [0.01, 0.03]}))[0]
    assert np.array_equal(limited, np.where((found < 0.01) | (found > 0.03), 0, found))


@pytest.mark.parametrize(
    ("lean", "centering"),
    [
        (0, {"preview": [":", "2:9:3", ":"]}),
        (0, {"start_pixel": 20}),
        (0.5, {"broadcast_method": "linear_fit"}),
    ],
)
def test_a_centre_that_was_found_overrides_the_lists(tmp_path, lean, centering):
    bench = Bench(tmp_path, lean=lean)
    recon = "AstraReconCpu", {"centre_of_rotation": 10, "FBP_filter": "hann"}
    found = bench.run(CORRECTION, ("VoCentering", centering), recon)
    assert_alike(found[1], fbp(-np.log(bench.clean[:, 1]), CENTER - 4 * lean))


def test_a_centre_that_is_given_by_the_name_of_its_dataset(bench):
    centering = "VoCentering", {"out_datasets": ["some_rows", "all_rows"]}
    recon = {"centre_of_rotation": "all_rows", "FBP_filter": "hann"}
    found = bench.run(CORRECTION, centering, ("AstraReconCpu", recon))
    assert_alike(found[1], fbp(-np.log(bench.clean[:, 1])))
    with pytest.raises(dp.DaskprocError, match="centre_of_rotation = 'all_rows'"):
        bench.run(CORRECTION, ("VoCentering", {}), ("AstraReconCpu", recon))


@pytest.mark.parametrize("center", [9, 40])
def test_a_whole_turn_becomes_a_half_turn(tmp_path, center):
    wanted = fbp(-np.log(Bench(tmp_path).clean[:, 5]))
    bench = Bench(tmp_path, np.linspace(0, 360, 121), center)
    plugins = CORRECTION, ("Centering360", {}), ("Convert360180Sinogram", {"center": 0.0})
    assert bench.run(*plugins).shape == (61, 11, 102)
    found = bench.run(*plugins, ("AstraReconCpu", {"FBP_filter": "hann"}))
    assert_alike(found[5, 26:77, 26:77], wanted)


def test_savers_and_named_datasets(bench):
    volume = bench.run(
        ("DarkFlatFieldCorrection", {"out_datasets": ["clean"]}),
        ("MedianFilter", {"in_datasets": ["tomo"], "out_datasets": ["../smooth"]}),
        ("ImageSaver", {"in_datasets": ["clean"], "pattern": "SINOGRAM", "num_bit": 8, "max": 0.9}),
        ("AstraReconCpu", {"in_datasets": ["clean"], "out_datasets": ["volume"]}),
        ("TiffSaver", {"in_datasets": ["volume"], "pattern": "VOLUME_XZ"}),
        ("DownsampleFilter", {"in_datasets": ["volume"], "pattern": "VOLUME_XZ", "num_bit": 16}),
    )
    assert {path.name for path in bench.out.iterdir()} == {
        "images",
        "tiffs",
        "smooth.nxs",
        "result.nxs",
    }
    assert np.array_equal(
        dp.open(bench.out / "smooth.nxs"), ndimage.median_filter(bench.counts, 3, mode="nearest")
    )
    shares = (bench.clean.clip(max=0.9) - bench.clean.min()) / (0.9 - bench.clean.min())
    assert np.allclose(
        tifffile.imread(min(bench.out.glob("images/*.tif"))), 255 * shares[:, 0], 0, 0.51
    )
    slices = dp.open(bench.out / "tiffs").compute()
    shares = (slices - slices.min()) / np.ptp(slices)
    assert np.allclose(volume, 65535 * measure.block_reduce(shares[:, ::-1], 3, np.mean), 0, 0.6)


def test_the_mrc_saver_converts_without_scaling(bench):
    bench.run(("MrcSaver", {"mrc_mode": "float32"}), result="result.mrc")
    assert np.array_equal(mrcfile.read(bench.out / "result.mrc"), bench.counts)


def test_all_that_has_no_equivalent_is_named_at_once_and_nothing_is_run(bench):
    mark = bench.folder / "mark"
    code = f"open({str(mark)!r}, 'w')"
    recon = {"algorithm": "FBP;SIRT", "log_func": code, "FBP_filter": "kaiser", "new": 1}
    path = bench.listed(("CcpiDenoisingCpu", {}), ("AstraReconCpu", recon), angles=code)
    done = cli_here("run", path, bench.scan, "-o", bench.out)
    assert done.returncode == 1
    for name in ("angles =", "CcpiDenoisingCpu", "SIRT", "log_func =", "kaiser", "new = 1"):
        assert name in done.stderr
    assert not mark.exists()
    assert not bench.out.exists()
    assert "is no process list" in cli_here("run", bench.scan, path, "-o", bench.out).stderr


def test_a_translation_runs_as_the_list_does_and_its_texts_stay_texts(bench):
    name = "x\n  - map: {function: os.abort}"
    plugins = ("DarkFlatFieldCorrection", {"out_datasets": [name]}), ("TomopyRecon", {})
    wanted = bench.run(*plugins)
    text = cli_here("translate", bench.listed(*plugins)).stdout
    assert "# Differs: Slices are made by gridding" in text
    (pipeline := bench.folder / "recon.yaml").write_text(text)
    dp.run(pipeline, bench.scan, bench.folder / "again")
    assert np.array_equal(dp.open(bench.folder / "again/scan/result.nxs"), wanted)


def test_a_run_says_where_it_differs(bench):
    with pytest.warns(dp.DaskprocWarning, match="differs from Savu's MedianFilter: NaN is"):
        dp.run(bench.listed(("MedianFilter", {})), bench.scan, bench.out, dry_run=True)


def test_another_package_adds_to_the_table(bench):
    @dp.savu_plugin("ClipsHighValues")
    def clips(plugin):
        plugin.step("clip", max=plugin.number("level", 1.0, sweep=True))

    found = bench.run(CORRECTION, ("ClipsHighValues", {"level": "0.5;0.7"}))
    assert np.allclose(found, np.minimum(bench.clean[..., None], [0.5, 0.7]))


REFUSED = {
    "map3dto4d_pipeline_preview_test": "3d_to_4d",
    "miro_test2": "CGLS",
    "multiple_param_values_test": "CGLS",
    "tiff_loader_test": "ImageLoader",
    "xrd_tomo_i18": "StripBackground",
}


@pytest.mark.parametrize("flags", [["--dry-run"], pytest.param([], marks=pytest.mark.thorough)])
def test_savus_own_lists(shared, tmp_path, flags):
    folder = shared / "data/savu_tiff"
    counts = dp.open(folder / "tiffs").compute()
    flat, dark = (tifffile.imread(folder / f"{kind}_00001.tiff") for kind in ("flat", "dark"))
    references = np.stack([flat] * 4), np.stack([dark] * 2)
    scan = write_scan(tmp_path / "scan.nxs", counts, *references, np.linspace(-88.2, 91.8, 91))
    lists = sorted((shared / "data/savu_process_lists").glob("*.nxs"))
    assert len(lists) == 41
    for path in lists:
        done = cli_here("run", path, scan, "-o", tmp_path / path.stem, *flags)
        assert done.returncode == (path.stem in REFUSED), done.stderr
        assert REFUSED.get(path.stem, "") in done.stderr
        for output in (tmp_path / path.stem).glob("scan/*"):
            assert np.isfinite(dp.open(output).compute()).all()
