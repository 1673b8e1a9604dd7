import json
import shutil

import numpy as np
import pytest
import scipy.ndimage

import daskproc as dp
from daskproc import tomo
from daskproc.tomo.phantom import write_phantom
from tests.support import cli, cli_here, snapshot

RECON = """\
daskproc: 1
steps:
  - remove_zingers: {threshold: 2000}
  - normalize: {minus_log: true}
  - remove_stripes: {size: 5}
  - find_center: {name: center}
  - reconstruct: {center: $center}
  - map: {function: scipy.ndimage.gaussian_filter, with: {sigma: 1}}
  - save: volume.nxs
  - rescale: {percentiles: [0.1, 99.9], dtype: uint8}
  - save: tiffs/
  - export: {path: train.mindrecord, sample: random, num_samples: 5}
"""
calls = []


def counted(frame):
    calls.append(1)
    return frame


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    path = tmp_path_factory.mktemp("scan") / "a.nxs"
    write_phantom(path, (90, 8, 64))
    return path


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, scan):
    monkeypatch.chdir(tmp_path)
    shutil.copy(scan, "a.nxs")
    (tmp_path / "recon.yaml").write_text(RECON)
    return tmp_path


def by_hand(center=None):
    scan = tomo.remove_zingers(tomo.open_scan("a.nxs"), 2000)
    clean = tomo.remove_stripes(tomo.normalize(scan, minus_log=True), 5)
    volume = tomo.reconstruct(clean, center or tomo.find_center(clean)).compute()
    return scipy.ndimage.gaussian_filter(volume, (0, 1, 1))


def test_a_pipeline_gives_what_its_steps_do():
    (result,) = dp.run("recon.yaml", "a.nxs", "out")
    assert (result.status, result.values) == ("done", {"center": pytest.approx(31.5, abs=0.5)})
    assert np.array_equal(dp.open("out/a/volume.nxs").compute(), by_hand())
    small = dp.rescale(by_hand(), (0.1, 99.9))
    assert np.array_equal(dp.open("out/a/tiffs").compute(), small)
    records = dp.read_records("out/a/train.mindrecord").batch(slice(None))
    assert np.array_equal(records["image"], small[records["frame"]])


def test_processes_and_settings():
    done = cli(
        "run",
        "recon.yaml",
        "a.nxs",
        "-o",
        "out",
        "--scheduler",
        "local",
        "--set",
        "reconstruct.center=30",
    )
    assert done.returncode == 0, done.stderr
    assert np.array_equal(dp.open("out/a/volume.nxs").compute(), by_hand(30))


def test_it_is_one_job(home):
    step = f"  - map: {{function: {__name__}.counted, dtype: f4, shape: [8, 64]}}\n  - remove_s"
    (home / "recon.yaml").write_text(RECON.replace("  - remove_s", step))
    calls.clear()
    before, done = snapshot(home), cli_here("run", "recon.yaml", "a.nxs", "-o", "out", "--dry-run")
    assert ("peak memory" in done.stdout, calls, snapshot(home)) == (True, [], before)
    dp.run("recon.yaml", ["a.nxs"], "out")
    assert len(calls) == 90


def test_a_bad_scan_stops_no_other_and_the_batch_goes_on(home):
    (home / "bad.nxs").write_bytes((home / "a.nxs").read_bytes()[:5000])
    command = "run", "recon.yaml", "bad.nxs", "a.nxs", "-o", "out"
    done = cli_here(*command)
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "1 failed, 1 done")
    before = snapshot(home / "out/a")
    shutil.copy("a.nxs", "bad.nxs")
    assert "exists" in cli_here(*command).stderr
    shutil.rmtree("out/bad/tiffs")
    done = cli_here(*command, "--skip-existing")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "1 done, 1 skipped")
    assert (snapshot(home / "out/a"), dp.open("out/bad/tiffs").shape) == (before, (8, 64, 64))
    changed = "--set", "map.with.sigma=2"
    assert "other steps" in cli_here(*command, *changed, "--skip-existing").stderr
    assert cli_here(*command, *changed, "--overwrite").returncode == 0
    assert snapshot(home / "out/a") != before
    shutil.copy("bad.nxs", "a.nxs")
    assert "input has changed" in cli_here(*command, *changed, "--skip-existing").stderr


def test_a_centre_is_for_the_columns_that_it_was_found_in(home):
    (home / "recon.yaml").write_text(RECON.replace("  - recon", "  - bin: {x: 2}\n  - recon"))
    with pytest.raises(dp.DaskprocError, match=r"among 64 columns.*line 8"):
        dp.run("recon.yaml", ["a.nxs"], "out")


def test_equal_stems_get_their_folders_names(home):
    names = ["mon/s.nxs", "tue/s.nxs", "tue/t.nxs", "tue/t.h5", "a.nxs"]
    for name in names[:-1]:
        (home / name).parent.mkdir(exist_ok=True)
        shutil.copy("a.nxs", name)
    batch = dp.run("recon.yaml", [*names, "./a.nxs"], "out", dry_run=True)
    assert [result.folder.name for result in batch] == ["mon_s", "tue_s", "t_nxs", "t_h5", "a"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("remove_stripes", "remove_strips", "line 5.*remove_stripes\\?"),
        ("{size: 5}", "\n      sise: 5", "line 6.*did you mean size"),
        ("{size: 5}", "{size: 5, Size: 7}", "line 5.*twice"),
        ("log: true", "log: flase", "line 4.*true or false"),
        ("$center", "$middle", "line 7.*'middle'"),
        ("{threshold: 2000}", "", "line 3.*needs the argument threshold"),
        ("gaussian_filter", "gauss", "line 8.*cannot import"),
        ("volume.nxs", "../volume.nxs", "line 9.*inside"),
        ("volume.nxs", "volume.png", "line 9.*format"),
        ("volume.nxs", "tiffs/v.nxs", "lies in"),
        ("remove_zingers: {threshold: 2000}", "bin: {x: 2}", "line 3.*after normalize"),
        ("daskproc: 1", "daskproc: 2", "format 2"),
        ("2000", "!!python/object/apply:os.getcwd []", "line 3.*tags"),
        ("  - normalize", "\t- normalize", "line 4.*not YAML"),
        ("2000", "[" * 5000, "nested"),
        ("2000", "&a [*a]", "aliases"),
        (
            "2000",
            "[&0 [1]" + "".join(f", &{n + 1} [{f'*{n},' * 9}]" for n in range(9)) + "]",
            "aliases",
        ),
        ("steps", "#" * 300_000, "KiB"),
    ],
    ids=range(18),
)
def test_mistakes_are_named_before_any_work(home, old, new, message):
    (home / "recon.yaml").write_text(RECON.replace(old, new))
    with pytest.raises(dp.DaskprocError, match=message):
        dp.run("recon.yaml", ["absent.nxs"], "out")
    assert not (home / "out").exists()


def test_a_file_as_people_type_it(home):
    typed = RECON.replace("2000", "2e3").replace("true", "Yes").replace("size: 5", "Size: 05")
    typed = typed.replace("find_center", "Find-Centre").replace("  - save: v", "\n  -\n  - SAVE: v")
    (home / "recon.yaml").write_bytes(typed.replace("\n", "\r\n").encode("utf-16"))
    dp.run("recon.yaml", ["a.nxs"], "out")
    assert np.array_equal(dp.open("out/a/volume.nxs").compute(), by_hand())


def made_again(path):
    done = cli_here("history", path, "--pipeline")
    assert done.returncode == 0, done.stderr
    with open("again.yaml", "w") as file:
        file.write(done.stdout)
    (result,) = dp.run("again.yaml", ["a.nxs"], "again", overwrite=True)
    return dp.open(result.folder / path.rpartition("/")[2])


def test_a_history_makes_the_same_again():
    dp.run("recon.yaml", ["a.nxs"], "out")
    for path in ("out/a/volume.nxs", "out/a/tiffs"):
        assert np.array_equal(made_again(path).compute(), dp.open(path).compute())
    steps = json.loads(cli_here("history", "out/a/train.mindrecord", "--json").stdout)
    assert (steps[0]["step"], steps[-1]["step"]) == ("open_scan", "write_records")
    assert "remove_stripes(size=5)" in cli_here("history", "out/a/volume.nxs").stdout


@pytest.mark.parametrize(
    "steps",
    [
        lambda s: tomo.reconstruct(-np.log(tomo.normalize(s, bad_flats=[1])[:, 2:4]), [30, 31.5]),
        lambda s: (
            tomo.normalize(s, interpolate_flats=True)[::-2, 3].bin(x=2).clip(0.5).astype("f8")
        ),
        lambda s: 1 - dp.median_filter(s.projections, {"x": 3}).mean("y", keepdims=True).T,
        lambda s: dp.rescale(s.projections, limits=dp.percentile(s.projections, [5, 95])),
        lambda s: dp.rescale(s.projections.preview("0:10, mid, :"), limits=(9, 20000)),
        lambda s: (
            s.projections.sel(angle=[2, 4])
            .rename(y="row")
            .frames("sinogram")
            .map(np.cumsum, axis=1)
        ),
        lambda _: dp.open("a.nxs", mask_value=100, dims=("n", "v", "u")).filled(7),
    ],
)
def test_so_does_that_of_a_script(steps):
    saved = dp.open(dp.save(steps(tomo.open_scan("a.nxs")), "made.nxs"))
    again = made_again("made.nxs")
    assert (again.dims, again.dtype) == (saved.dims, saved.dtype)
    assert np.array_equal(again.compute(), saved.compute())


@pytest.mark.parametrize(
    "steps",
    [
        lambda s: s.projections.frames("projection").map(lambda frames: frames),
        lambda s: s.projections * np.arange(64),
        lambda s: tomo.normalize(tomo.Scan(s.projections, s.flats[:3], s.darks)),
        lambda s: tomo.normalize(tomo.Scan(s.projections, s.flats, s.projections)),
        lambda s: tomo.normalize(tomo.open_scan("a.nxs", np.full((8, 64), 9000))),
    ],
)
def test_a_history_that_lacks_something_gives_no_pipeline(steps):
    dp.save(steps(tomo.open_scan("a.nxs")), "made.nxs")
    done = cli_here("history", "made.nxs", "--pipeline")
    assert (done.returncode, done.stdout) == (1, "")
    assert "no pipeline makes this again" in done.stderr


def test_an_output_may_begin_with_a_dollar_but_is_no_result(home):
    (home / "own.yaml").write_text("daskproc: 1\nsteps:\n  - normalize\n  - save: $$a.nxs")
    dp.run("own.yaml", "a.nxs", "out")
    assert dp.open("out/a/$a.nxs").shape == (90, 8, 64)
    (home / "own.yaml").write_text(RECON.replace("train.mindrecord", "$center"))
    with pytest.raises(dp.DaskprocError, match="must be a name"):
        dp.run("own.yaml", "a.nxs", "other")
