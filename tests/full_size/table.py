"""Every public step, reader and writer, on frames of 2160 x 2560, beside another library's answer.

To add one, add a row: `rows.py` describes them. Rows that are `in_ci` run with the tests, and all
run with `make bench BENCH=full_size`. Where an oracle is slow, it is asked only for a `part`.
"""

import shutil

import dask.array as da
import h5py
import hdf5plugin
import mrcfile
import numpy as np
import pyarrow.parquet as pq
import tifffile
import xarray as xr
import zarr
from astropy.io import fits
from astropy.stats import sigma_clipped_stats
from fabio.cbfimage import CbfImage
from fabio.edfimage import EdfImage
from scipy import ndimage, stats

import daskproc as dp
from daskproc import tomo
from daskproc.samplers import Random
from tests.full_size import inputs as known
from tests.full_size.inputs import FRAME, FRAMES, HEIGHT, THETA, WIDTH, counts
from tests.full_size.rows import Row, assert_equal, reader, saved, step, writer

# Public names that make no pass over an array of their own.
NOT_STEPS = """
    DaskprocError DaskprocWarning Data Frames Patches Pattern explore records samplers scheduler
    tomo tomo.Scan records.Records Data.compute Data.persist Data.visualize Frames.plot
    Patches.plot savu_plugin __version__ reader step writer
"""

STRIP = np.s_[..., 1000:1016, :]  # some detector rows of every frame
AROUND_STRIP, WITHIN = np.s_[..., 990:1026, :], np.s_[..., 10:-10, :]
IMAGE = 1, 2
SHUFFLE = Random(seed=1)


def mirrored_difference(batch):
    wide = batch.astype(float)
    return (wide - wide[:, ::-1]).astype("f4")


def with_the_neighbours(batch):
    return np.maximum(np.roll(batch, 1, axis=0), np.roll(batch, -1, axis=0))


def normalized(raw, minus_log=False):
    flat, dark = np.median(raw[:2], 0), np.median(raw[2:4], 0)
    values = np.where(flat > dark, (raw[4:] - dark) / (flat - dark), 1)
    return -np.log(np.maximum(values, 1e-6)) if minus_log else values


def without_zingers(raw):
    medians = ndimage.median_filter(raw, (3, 1, 1), mode="mirror")
    return np.where(raw > medians + 5000.0, medians, raw)


def without_stripes(_):
    from algotom.prep.removal import remove_stripe_based_sorting

    return remove_stripe_based_sorting(known.sinograms()[:, 0], 21)


def without_any_stripes(_):
    from algotom.prep.removal import remove_all_stripe

    return remove_all_stripe(noisy_sinograms(known.sinograms())[:, 0])


def noisy_sinograms(attenuations):
    """With stripes, which algotom's methods need in order to tell their noise."""
    gains = np.random.default_rng(0).normal(1, 0.01, WIDTH).astype("f4")
    waves = np.sin(np.multiply.outer(THETA, gains * 50)).astype("f4")[:, None] / 100
    return (attenuations + 1) * gains + waves


def paganin(raw):
    padded = np.pad(raw[0].astype(float), 300, "edge")
    squares = np.add.outer(*(np.fft.fftfreq(length, 1e-6) ** 2 for length in padded.shape))
    divisor = 1 + np.pi * 1.23984198e-9 / 25 * 0.3 * 250 * squares
    return np.fft.ifft2(np.fft.fft2(padded) / divisor).real[300:-300, 300:-300]


def undistorted(raw):
    from discorpy.post.postprocessing import unwarp_image_backward

    return unwarp_image_backward(raw[5].astype("f4"), 1200, 1000, [1, 2e-6, -2e-8])


def rescaled(raw):
    low, high = np.percentile(raw, [1, 99])
    return (np.clip(raw[STRIP], low, high) - low) / (high - low) * 255


def clipped(a, axis=None):
    return dp.concat(dp.sigma_clipped_stats(a, axis), "statistic")


def with_nan(a):
    return a / np.where(np.arange(WIDTH) % 7, 1, np.nan).astype("f4")


def ranking(name, q, axis, given=lambda a: a, **options):
    """One of NumPy's order statistics. Along the stack, NumPy is asked about a strip."""
    part = STRIP if axis == 0 else ...
    return step(
        f"{name} along {axis}",
        name,
        lambda data: getattr(dp, name)(given(data), *q, axis),
        lambda raw: getattr(np, name)(given(raw[part]), *q, axis),
        part=part,
        tolerance=1e-2,
        **options,
    )


def reduction(name, axis, **options):
    return step(
        f"{name} along {axis}",
        f"Data.{name}",
        lambda data: getattr(data, name)(axis),
        lambda raw: getattr(np, name)(raw, axis),
        tolerance=1e-6,
        **options,
    )


def check_stats(found):
    assert (found.min, found.max) == (counts().min(), counts().max())
    assert_equal(found.mean, counts().mean(), 1e-6)
    assert_equal(found.percentiles[99], np.percentile(counts(), 99))
    assert_equal(found.histogram[0], np.histogram(counts(), found.histogram[1])[0])


def unplanned(title, covers, work, check, **options):
    """Work that runs at once, and so shows no plan."""
    return Row(title, covers, lambda inputs, out: lambda: work(inputs, out), check, **options)


def run_pipeline(inputs, out):
    (out / "p.yaml").write_text("daskproc: 1\nsteps:\n  - normalize\n  - save: {path: result.h5}\n")
    dp.run(out / "p.yaml", [inputs.scan_path], out)
    return next(out.rglob("result.h5"))


def exporting(name, fields=lambda data: {"image": data}):
    def job(inputs, out):
        return dp.write_records(
            out / name, fields(inputs.stack), sampler=SHUFFLE, shards=2, compute=False
        )

    return job


def mapped_with_quartiles(data):
    frames = data.frames("projection").map(np.invert, temporaries=1).frames("projection")
    return {"image": frames, "quartiles": frames.percentile([25, 75]).T}


def check_mapped_records(records):
    for record, number in zip(records, SHUFFLE.ids(FRAMES), strict=True):
        assert_equal(record["image"], ~counts()[number])
    assert_equal(record["quartiles"], np.percentile(record["image"], [25, 75]))


def check_parquet(records):
    images = pq.read_table(records.files[0].parent)["image"].combine_chunks().flatten().flatten()
    assert_equal(images.to_numpy().reshape(-1, *FRAME), counts()[SHUFFLE.ids(FRAMES)])


def check_spectra(records):
    wanted = counts().reshape(-1, WIDTH)[SHUFFLE.ids(FRAMES * HEIGHT)]
    assert_equal(records.batch(slice(None))["spectrum"], wanted)


def check_patches(records):
    assert len(records) > 100
    for record in records:
        frame, top, left = record["corner"]
        assert_equal(record["image"], counts()[frame, top : top + 256, left : left + 256])


def patches_of(data):
    return dp.patches([{"image": data}], {"y": 256, "x": 256})


def write_by_row(inputs, out):
    with dp.records.Writer(out / "rows.mindrecord") as rows:
        for frame in counts():
            rows.write({"image": frame})
    return out / "rows.mindrecord"


def reading_records(name, budget):
    """Records come as a Dask array, and no plan knows what it takes to decode them."""

    def job(inputs, out):
        path = inputs.file(name, lambda path: dp.write_records(path, {"image": counts()}))
        return lambda: dp.save(dp.read_records(path).array("image"), out / "result.h5")

    def check(path):
        assert_equal(saved(path), counts())

    return Row(f"reading {name}", "read_records", job, check, budget=budget)


def write_hdf5(**filters):
    def write(path, values):
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=values, **filters)

    return write


def write_tiff_folder(path, values):
    path.mkdir()
    for number, frame in enumerate(values):
        tifffile.imwrite(path / f"frame_{number:03}.tif", frame)


def write_with_fabio(kind, suffix):
    def write(path, values):
        path.mkdir()
        for number, frame in enumerate(values):
            kind(frame).write(str(path / f"frame_{number:03}.{suffix}"))

    return write


def write_zarr(path, values):
    zarr.create_array(path, data=values, chunks=(1, *FRAME))


def write_zipped_zarr(path, values):
    write_zarr(path.with_suffix(".unzipped"), values)
    shutil.make_archive(path.with_suffix(""), "zip", path.with_suffix(".unzipped"))


def write_uvh5(inputs, out):
    turned = dp.open(inputs.uvh5_path).filled(0) * np.complex64(1j)
    return dp.save(turned, out / "a.uvh5", like=inputs.uvh5_path, compute=False)


def check_uvh5(path):
    with h5py.File(path) as file:
        assert_equal(file["Data/visdata"][...], known.visibilities() * 1j)


def computing_together(inputs, out):
    data = inputs.stack
    job = dp.save(data, out / "result.h5", compute=False)
    return lambda: dp.compute(data.mean(0), dp.percentile(data, [1, 99]), job)


def check_together(results):
    mean, limits, path = results
    assert_equal(mean, counts().mean(0))
    assert_equal(limits, np.percentile(counts(), [1, 99]))
    assert_equal(saved(path), counts())


def check_both(paths):
    first, second = paths.values() if isinstance(paths, dict) else paths
    assert_equal(saved(first), counts())
    assert_equal(zarr.open(second)[...], counts() // 2)


ARRAYS = [
    step(
        "arithmetic",
        "Data.astype Data.clip Data.apply",
        lambda data: (np.sqrt(data.astype("f4")) * 2 + 1).clip(0, 150).apply(np.floor),
        lambda raw: np.floor((np.sqrt(raw.astype("f4")) * 2 + 1).clip(0, 150)),
    ),
    step(
        "masks",
        "Data.where Data.filled",
        lambda data: data.where(data < 9000).filled(7),
        lambda raw: np.where(raw < 9000, raw, 7),
    ),
    step(
        "selections",
        "Data.preview Data.sel Data.rename Data.drop_vars from_array",
        lambda data: (
            dp.from_array(data, coords={"angle": np.arange(FRAMES) * 15})
            .rename(x="column")
            .sel(angle=[165, 0, 45])
            .drop_vars("angle")
            .preview([":", "10:2000", ":"])
        ),
        lambda raw: raw[[11, 0, 3], 10:2000],
    ),
    step(
        "transpose",
        "Data.transpose",
        lambda data: data.transpose(1, 2, 0)[:1080].T,
        lambda raw: raw[:, :1080].transpose(0, 2, 1),
    ),
    step(
        "bin",
        "Data.bin",
        lambda data: data.bin(y=2, x=2),
        lambda raw: raw.reshape(FRAMES, HEIGHT // 2, 2, -1, 2).mean((2, 4)),
    ),
    step(
        "concat",
        "concat",
        lambda data: dp.concat([data[6:], data[:6]], 0),
        lambda raw: np.roll(raw, 6, 0),
    ),
    step(
        "through xarray",
        "Data.to_xarray",
        lambda data: data.to_xarray() + 1,
        lambda raw: raw + 1,
        budget="512MiB",
    ),
    step(
        "a Dask array",
        "from_array",
        lambda _: da.from_array(counts(), (1, *FRAME)) + 1,
        lambda raw: raw + 1,
    ),
    step(
        "less the minimum",
        "Data.min",
        lambda data: data - data.min(0),
        lambda raw: raw - raw.min(0),
        in_ci=True,
    ),
    reduction("max", IMAGE),
    reduction("sum", 0),
    reduction("argmin", 0),
    reduction("argmax", 2),
    reduction("any", IMAGE),
    reduction("all", 0),
    reduction("mean", 0),
    reduction("std", 0),
    reduction("std", IMAGE),
    reduction("median", IMAGE),
    step(
        "rescale",
        "rescale",
        lambda data: dp.rescale(data, (1, 99)),
        rescaled,
        part=STRIP,
        tolerance=0.51,
    ),
    step(
        "map sinograms",
        "Data.frames Frames.map",
        lambda data: data[:6].frames("sinogram").map(mirrored_difference),
        lambda raw: raw[:6, 1000:1016] - 1.0 * raw[5::-1, 1000:1016],
        part=STRIP,
    ),
    step(
        "map, then change pattern",
        "Frames.map",
        lambda data: data.frames("projection").map(np.invert, temporaries=1).frames("sinogram"),
        np.invert,
        in_ci=True,
    ),
    step(
        "map with a halo",
        "Frames.map",
        lambda data: (
            data.frames("projection").map(np.invert, temporaries=0.25).frames("projection")
        ).map(with_the_neighbours, halo={0: 1}, temporaries=0.75),
        lambda raw: np.maximum(~raw[:-2], ~raw[2:]),
        part=np.s_[1:-1],
        budget="1GiB",
        in_ci=True,
    ),
]

ORDER_STATISTICS = [
    ranking("median", [], 0, in_ci=True),
    ranking("percentile", [[1, 50, 99]], IMAGE),
    ranking("quantile", [[0.25, 0.5]], None),
    ranking("nanmedian", [], IMAGE, with_nan),
    ranking("nanpercentile", [[1, 99]], None, with_nan),
    ranking("nanquantile", [0.3], 2, with_nan),
    step(
        "above a percentile",
        "Data.percentile",
        lambda data: (data > data.percentile(99)).astype("u1"),
        lambda raw: raw > np.percentile(raw, 99),
        in_ci=True,
    ),
    step(
        "many percentiles of a stack",
        "percentile",
        lambda data: dp.percentile(data[:, :256], np.arange(0, 101, 4), 0),
        lambda raw: np.percentile(raw[:, :4], np.arange(0, 101, 4), 0),
        part=np.s_[:, :4],
        tolerance=1e-9,
    ),
    step(
        "weighted percentile",
        "percentile",
        lambda data: dp.percentile(
            data, [50], 0, method="inverted_cdf", weights=1 + THETA[:FRAMES]
        ),
        lambda raw: np.percentile(
            raw[:, :2], [50], 0, method="inverted_cdf", weights=1 + THETA[:FRAMES]
        ),
        part=np.s_[:, :2],
    ),
    step(
        "percentiles of frames",
        "Frames.percentile",
        lambda data: data.frames("projection").percentile([25, 75]),
        lambda raw: np.percentile(raw, [25, 75], IMAGE),
    ),
    step(
        "percentile5",
        "percentile5",
        lambda data: dp.percentile5(data[5].astype("f4")),
        lambda raw: np.percentile(raw[5], [0, 100, 25, 75, 50], 1, method="lower"),
    ),
    step(
        "grouped percentile",
        "grouped_percentile",
        lambda data: dp.grouped_percentile(data, 90, np.arange(FRAMES) % 3, 0),
        lambda raw: np.stack([np.percentile(raw[n::3][STRIP], 90, 0) for n in range(3)]),
        part=STRIP,
        tolerance=1e-9,
    ),
    step(
        "median filter",
        "median_filter",
        lambda data: dp.median_filter(data, {"y": 3, "x": 3}),
        lambda raw: ndimage.median_filter(raw[AROUND_STRIP], (1, 3, 3))[WITHIN],
        part=STRIP,
        in_ci=True,
    ),
    step(
        "percentile filter",
        "percentile_filter",
        lambda data: dp.percentile_filter(data[:4], 20, {"y": 11, "x": 11}),
        lambda raw: ndimage.percentile_filter(raw[:4][AROUND_STRIP], 20, (1, 11, 11))[WITHIN],
        part=STRIP,
    ),
    step(
        "rolling percentile",
        "rolling_percentile",
        lambda data: dp.rolling_percentile(data[:6], 25, 3, 0),
        lambda raw: [np.percentile(raw[n : n + 3][STRIP], 25, 0) for n in range(4)],
        part=np.s_[2:, 1000:1016],
    ),
    step(
        "MAD of a stack",
        "mad",
        lambda data: dp.mad(data, 0),
        lambda raw: stats.median_abs_deviation(raw[STRIP], 0),
        part=STRIP,
    ),
    step(
        "MAD of frames",
        "mad",
        lambda data: dp.mad(data[:4], IMAGE),
        lambda raw: stats.median_abs_deviation(raw[:4], IMAGE),
    ),
    *(
        step(
            f"clipping a stack in {budget}",
            "sigma_clipped_stats",
            lambda data: clipped(data[:, 800:1016], 0),
            lambda raw: sigma_clipped_stats(raw[STRIP].astype("f8"), axis=0),
            part=np.s_[:, -16:],
            tolerance=1e-6,
            budget=budget,
            in_ci=budget == "96MiB",
        )
        for budget in ("96MiB", "256MiB")  # by NumPy, and by a kernel
    ),
    step(
        "clipping frames",
        "sigma_clipped_stats",
        lambda data: clipped(data[4:6].astype("f4"), IMAGE),
        lambda raw: sigma_clipped_stats(raw[4:6].astype("f8"), axis=IMAGE),
        tolerance=1e-3,
    ),
    *(
        step(
            f"clipping a scan of {dtype}",
            "sigma_clipped_stats",
            lambda data, dtype=dtype: clipped(data[4:8].astype(dtype)),
            lambda raw: sigma_clipped_stats(raw[4:8].astype("f8")),
            tolerance=1e-3,
        )
        for dtype in ("uint16", "float32")
    ),
]

INSPECTION = [
    unplanned(
        "stats",
        "stats",
        lambda inputs, _: dp.stats(inputs.stack, bins=50, percentiles=[99]),
        check_stats,
    ),
    unplanned(
        "view",
        "view",
        lambda inputs, _: dp.view(inputs.stack, "[5, ::20, ::20]").values,
        lambda found: assert_equal(found, counts()[5, ::20, ::20]),
    ),
    unplanned(
        "diff",
        "diff",
        lambda inputs, _: dp.diff(inputs.stack[1:], inputs.stack[:-1]).stats.max,
        lambda found: assert_equal(found, np.diff(counts().astype("i4"), axis=0).max()),
    ),
]

TOMOGRAPHY = [
    step(
        "normalize",
        "tomo.open_scan tomo.normalize",
        lambda path: tomo.normalize(tomo.open_scan(path), minus_log=True),
        lambda raw: normalized(raw[STRIP], minus_log=True),
        part=STRIP,
        tolerance=1e-5,
        given="scan_path",
        budget="512MiB",
        in_ci=True,
    ),
    step(
        "normalize with flats in scratch",
        "tomo.normalize",
        lambda path: tomo.normalize(tomo.open_scan(path)),
        lambda raw: normalized(raw[STRIP]),
        part=STRIP,
        tolerance=1e-5,
        given="scan_path",
        budget="160MiB",
    ),
    step(
        "remove zingers",
        "tomo.remove_zingers",
        lambda data: tomo.remove_zingers(data, 5000),
        lambda raw: without_zingers(raw[STRIP]),
        part=STRIP,
    ),
    step(
        "remove stripes",
        "tomo.remove_stripes",
        tomo.remove_stripes,
        without_stripes,
        part=np.s_[:, 0],
        given="attenuations",
    ),
    step(
        "remove all stripes",
        "tomo.remove_stripes",
        lambda data: tomo.remove_stripes(noisy_sinograms(data), method="all"),
        without_any_stripes,
        part=np.s_[:, 0],
        tolerance=1e-3,
        given="attenuations",
        budget="512MiB",
    ),
    step(
        "minus log",
        "tomo.minus_log",
        tomo.minus_log,
        lambda raw: -np.log(raw[STRIP].astype(float)),
        part=STRIP,
        tolerance=1e-5,
    ),
    step(
        "retrieve the phase",
        "tomo.retrieve_phase",
        lambda data: tomo.retrieve_phase(data, 250, energy=25, distance=0.3, pixel_size=1e-6),
        paganin,
        part=0,
        tolerance=0.5,
    ),
    step(
        "undistort",
        "tomo.undistort",
        lambda data: tomo.undistort(data, [1, 2e-6, -2e-8], center=(1200, 1000)),
        undistorted,
        part=5,
        tolerance=0.05,
        budget="384MiB",
    ),
    step(
        "map tiles",
        "map_tiles",
        lambda data: dp.map_tiles(np.sqrt, data, (8, 128, 128), (2, 16, 16)),
        lambda raw: np.sqrt(raw[STRIP]),
        part=STRIP,
        tolerance=1e-4,
    ),
    step(
        "reconstruct about a tilted axis",
        "tomo.reconstruct",
        lambda data: tomo.reconstruct(data[:, :3], known.CENTER, tilt=0.01, angles=THETA),
        lambda _: known.middle_of_slice(1200)[590:610],
        part=np.s_[1, 1270:1290, 680:1880],
        tolerance=1e-4,
        given="attenuations",
        budget="768MiB",
    ),
    unplanned(
        "find the centre",
        "tomo.find_center",
        lambda inputs, _: float(tomo.find_center(inputs.attenuations, angles=THETA)),
        lambda found: assert_equal(found, known.CENTER, 0.25),
        budget="512MiB",
    ),
    step(
        "reconstruct",
        "tomo.reconstruct",
        lambda data: tomo.reconstruct(data, known.CENTER, angles=THETA),
        lambda _: known.middle_of_slice(1200)[590:610],
        part=np.s_[0, 1270:1290, 680:1880],
        tolerance=1e-4,
        given="attenuations",
        budget="768MiB",
    ),
    unplanned(
        "a pipeline",
        "run",
        run_pipeline,
        lambda path: assert_equal(saved(path, STRIP), normalized(counts()[STRIP]), 1e-5),
        budget="512MiB",
    ),
]

READERS = [
    reader("contiguous.h5", "open reader:HDF5", write_hdf5()),
    reader("gzip.h5", "reader:HDF5", write_hdf5(chunks=(1, *FRAME), compression=1, shuffle=True)),
    reader(
        "bitshuffle.h5",
        "reader:HDF5",
        write_hdf5(chunks=(1, *FRAME), **hdf5plugin.Bitshuffle()),
        in_ci=True,
    ),
    reader(
        "sinograms.hdf", "reader:HDF5", write_hdf5(chunks=(FRAMES, 8, WIDTH), compression="lzf")
    ),
    reader("a.nc", "reader:HDF5", lambda path, values: xr.DataArray(values).to_netcdf(path)),
    reader(
        "classic.nc",
        "reader:netCDF-3",
        lambda path, values: xr.DataArray(values).to_netcdf(path, format="NETCDF3_64BIT"),
    ),
    reader("a.fits", "reader:FITS", fits.writeto),
    reader(
        "a.fits.fz", "reader:FITS", lambda path, values: fits.CompImageHDU(values).writeto(path)
    ),
    reader("a.mrc", "reader:MRC", mrcfile.write),
    reader("edfs", "reader:EDF", write_with_fabio(EdfImage, "edf"), glob="*.edf"),
    reader("cbfs", "reader:CBF", write_with_fabio(CbfImage, "cbf"), glob="*.cbf"),
    reader("a.npy", "reader:NPY", np.save),
    reader("a.tif", "reader:TIFF", tifffile.imwrite),
    reader(
        "zstd.tif",
        "reader:TIFF",
        lambda path, values: tifffile.imwrite(path, values, compression="zstd"),
    ),
    reader("tiffs", "reader:TIFF", write_tiff_folder, in_ci=True),
    reader("a.zarr", "reader:Zarr", write_zarr),
    reader("a.zip", "reader:Zarr", write_zipped_zarr),
    step(
        "reading night.uvh5",
        "reader:HDF5",
        lambda path: abs(dp.open(path).filled(0))[..., 0],
        lambda _: abs(known.visibilities()).reshape(-1, *FRAME),
        given="uvh5_path",
    ),
    reading_records("a.mindrecord", "256MiB"),
    reading_records("a.parquet", "512MiB"),
]

WRITERS = [
    writer("a.nxs", "save writer:Nexus", saved),
    writer("a.zarr", "writer:Zarr", lambda path: zarr.open(path)[...], in_ci=True),
    writer("a.ome.zarr", "writer:OmeZarr", lambda path: zarr.open(path)["0"][...]),
    writer("a.nc", "writer:NetCdf", lambda path: xr.load_dataarray(path).values),
    writer("a.tif", "writer:TiffFile", tifffile.imread, in_ci=True),
    writer("tiffs/", "writer:TiffFolder", lambda path: tifffile.imread(sorted(path.glob("*.tif")))),
    writer("a.fits", "writer:write_fits", fits.getdata),
    writer("a.mrc", "writer:write_mrc", mrcfile.read),
    Row("writing a.uvh5", "writer:Uvh5", write_uvh5, check_uvh5),
    Row(
        "writing two outputs",
        "save_all",
        lambda inputs, out: dp.save_all(
            {out / "a.h5": inputs.stack, out / "b.zarr": inputs.stack // 2}, compute=False
        ),
        check_both,
    ),
    Row("two results and an output", "compute", computing_together, check_together, budget="1GiB"),
    Row(
        "writing MindRecord",
        "write_records",
        exporting("a.mindrecord", mapped_with_quartiles),
        check_mapped_records,
        in_ci=True,
    ),
    Row("writing Parquet", "write_records", exporting("a.parquet"), check_parquet, in_ci=True),
    Row(
        "shuffling spectra",
        "write_records",
        exporting("a.mindrecord", lambda data: {"spectrum": data.frames("spectrum")}),
        check_spectra,
    ),
    Row(
        "writing patches",
        "patches Patches.random",
        exporting("a.parquet", lambda data: patches_of(data).random(500)),
        check_patches,
    ),
    unplanned(
        "filtering patches",
        "Patches.filter",
        lambda inputs, _: patches_of(inputs.stack).filter(lambda p: p["image"].min() > 1500),
        check_patches,
    ),
    unplanned(
        "writing rows",
        "records.Writer",
        write_by_row,
        lambda path: assert_equal(dp.read_records(path).batch(slice(None))["image"], counts()),
    ),
]

ALL = [*ARRAYS, *ORDER_STATISTICS, *INSPECTION, *TOMOGRAPHY, *READERS, *WRITERS]
ROWS = {row.title: row for row in ALL}
