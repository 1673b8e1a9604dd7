"""What only a real JupyterLab shows. The tests share one browser, and most share one kernel."""

import base64
import io
import shutil

import nbformat
import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

from tests.notebook.lab import jupyterlab
from tests.support import ROOT, need

PRELUDE = """
import os, time, numpy as np, dask, daskproc as dp
rng = np.random.default_rng(0)
def slow(frames, seconds):
    time.sleep(seconds)
    return frames
def lazy(seconds):
    frames = dp.from_array(np.ones((40, 2, 2))).frames("projection", 1)
    return frames.map(slow, seconds=seconds, dtype="f8", shape=(2, 2))
def volume(*shape, **coords):
    values = rng.normal(size=shape).astype("f4")
    return dp.from_array(values, dims=("voxel_y", "voxel_z", "voxel_x"), coords=coords)
"""
CLUSTER = """
from distributed import Client
client = Client(n_workers=1, host="127.0.0.1", protocol="tcp", dashboard_address="127.0.0.1:0")
"""
GONE = "restarted or has stopped"


def write_notebook(path, *cells):
    notebook = nbformat.v4.new_notebook(cells=list(cells))
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def server(folder):
    need(shutil.which("chromedriver"), "Chromium and its driver are not installed")
    with jupyterlab(folder) as lab:
        yield lab


@pytest.fixture
def lab(server, folder, request):
    """A notebook whose kernel has run the prelude. It is new only if the last one was shut down."""
    server.browser.set_window_size(1280, 1400)
    has_kernel = "return Boolean(window.jupyterapp?.shell.currentWidget.sessionContext.session)"
    if not server.browser.execute_script(has_kernel):
        write_notebook(folder / f"{request.node.name}.ipynb", nbformat.v4.new_code_cell())
        server.open_notebook(f"{request.node.name}.ipynb")
        server.run_cell(PRELUDE)
    return server


def shut_down(lab):
    lab.script("window.onbeforeunload = null; return panel.sessionContext.shutdown()")


def statistic(lab, label):
    return float(lab.text(f'[data-label="{label}"] td').replace(",", ""))


def picture(lab):
    """The grey level of each pixel of the image that the browser was sent."""
    script = "return document.querySelector('.dp-explorer image').getAttribute('href')"
    png = base64.b64decode(lab.browser.execute_script(script).partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(png)).convert("L"))


def aspect(lab):
    """The height over the width of the image on the screen."""
    return lab.browser.execute_script(
        "const box = document.querySelector('.dp-explorer image').parentNode;"
        "return box.getAttribute('height') / box.getAttribute('width')"
    )


def drag(lab, across, down):
    lab.mouse(".picture svg").click_and_hold().move_by_offset(across, down).release().perform()


def sticking_out(lab, selector, outer):
    """The texts of the elements that reach past the sides of the one around them."""
    script = """
    return [...document.querySelectorAll(arguments[0])].filter((node) => {
      const [box, around] = [node, node.closest(arguments[1])].map((n) => n.getBoundingClientRect());
      return box.width && (box.left < around.left - 1 || box.right > around.right + 1);
    }).map((node) => node.outerHTML)"""  # noqa: E501
    return lab.browser.execute_script(script, f".dp-explorer :is({selector})", outer)


def test_stepping_pointing_and_zooming(lab):
    lab.explore(
        "images, angles = rng.normal(1000, 10, (120, 48, 72)), np.arange(0, 180, 1.5)\n"
        "images[77] *= 0.6; images[40, 5, :40] = np.inf; images[:, 16:32, 24:48] = 7\n"
        "data = dp.from_array(images, dims=('angle', 'y', 'x'), coords={'angle': angles})\n"
        "dp.explore(data, frame=40)"
    )
    lab.until(lambda: lab.find(".plot svg"))
    assert (lab.text(".place"), statistic(lab, "+inf")) == ("angle[40] = 60", 40)
    before = picture(lab)
    lab.find(".slider").send_keys(Keys.ARROW_RIGHT)
    lab.until(lambda: lab.text(".place") == "angle[41] = 61.5")
    assert (picture(lab) != before).any()
    assert statistic(lab, "+inf") == 0

    width = lab.find(".plot .band").rect["width"]
    lab.mouse(".plot .band", round((77 / 119 - 0.5) * width)).click().perform()
    lab.until(lambda: lab.text(".place") == "angle[77] = 115.5")
    assert lab.find(".slider").get_attribute("value") == "77"
    assert statistic(lab, "mean") < 700

    lab.mouse("image").perform()
    lab.until(lambda: lab.text(".readout").endswith(": 7.0"))
    drag(lab, 60, 40)
    lab.until(lambda: picture(lab).shape[1] < 72)
    lab.mouse("image").double_click().perform()
    lab.until(lambda: picture(lab).shape == (48, 72))
    drag(lab, 0, 80)
    lab.until(lambda: picture(lab).shape[0] < 48)
    assert picture(lab).shape[1] == 72

    lab.type(".low", "100")
    lab.until(lambda: "the lower first" in lab.text(".error"))
    lab.type(".low", "1")
    lab.until(lambda: not lab.find(".error").is_displayed())


def test_side_views_are_true_to_the_coordinates_or_say_that_they_are_stretched(lab):
    lab.explore("dp.explore(volume(16, 160, 160), 'volume_xy')")
    assert (aspect(lab), lab.text(".warning")) == (pytest.approx(0.1), "")

    lab.explore(
        "dp.explore(volume(16, 4, 160, voxel_y=np.r_[:16] * 2.5, voxel_x=np.r_[:160] / 2), 'volume_xy')"  # noqa: E501
    )
    assert aspect(lab) == pytest.approx(0.5)
    drag(lab, 100, 60)
    lab.until(lambda: picture(lab).shape != (16, 160))
    rows, columns = picture(lab).shape
    assert (aspect(lab), lab.text(".warning")) == (pytest.approx(5 * rows / columns), "")

    lab.explore("dp.explore(volume(2, 4, 640), 'volume_xy')")
    assert aspect(lab) == pytest.approx(80 * 2 / 640)
    assert lab.find(".warning").text == "height stretched 80 times"


@pytest.mark.parametrize("beside", ["None", "values * -1e-9"])
def test_no_statistic_is_cut_off(lab, beside):
    lab.explore(
        "values = rng.normal(size=(600, 600)) * 1e-5; values[:150] = np.nan\n"
        f"dp.explore(values, beside={beside})"
    )
    lab.browser.execute_script("arguments[0].style.fontFamily = 'DejaVu Sans'", lab.find(""))
    assert (statistic(lab, "count"), statistic(lab, "NaN")) == (360_000, 90_000)
    assert sticking_out(lab, "th, td", ".side") == []
    assert sticking_out(lab, ".histogram svg", ".histogram") == []
    lab.browser.set_window_size(760, 1400)
    lab.until(lambda: lab.find("").rect["width"] < 500)
    lab.until(lambda: not sticking_out(lab, "th, td, input, select, svg, text", ".dp-explorer"))


def test_the_picture_does_not_fade_while_frames_arrive(lab):
    lab.explore("dp.explore(lazy(0.03))")
    script = """
    const [slider, done] = arguments, root = slider.closest(".dp-explorer");
    const end = performance.now() + 2500, places = new Set();
    let hasFaded = false;
    (function move() {
      slider.value = (Number(slider.value) + 1) % 40;
      slider.dispatchEvent(new Event("input"));
      hasFaded ||= getComputedStyle(root.querySelector(".panels")).opacity !== "1";
      places.add(root.querySelector(".place").textContent);
      performance.now() < end ? setTimeout(move, 10) : done([hasFaded, places.size]);
    })();"""
    has_faded, frames_seen = lab.browser.execute_async_script(script, lab.find(".slider"))
    assert frames_seen > 2
    assert not has_faded


def test_two_pictures_say_which_is_which(lab):
    lab.explore("a = volume(3, 20, 30)\ndp.explore(a, beside=-a, labels=('<b>raw', 'negated'))")
    left, right = lab.find_all(".picture .label")
    assert (left.text, right.text) == ("<b>raw", "negated")
    for label, image in zip((left, right), lab.find_all("image"), strict=True):
        assert label.rect["x"] == pytest.approx(image.rect["x"], abs=2)
    lab.mouse("image").perform()
    lab.until(lambda: lab.text(".readout").endswith("(negated)"))
    lab.choose_pattern("spectrum")
    lab.until(lambda: [key.text for key in lab.find_all(".place .label")] == ["<b>raw", "negated"])


def test_a_change_of_pattern_keeps_the_place(lab):
    lab.explore("dp.explore(volume(20, 30, 40), frame=7)")
    lab.choose_pattern("volume_xy")
    lab.until(lambda: lab.text(".place") == "voxel_z[15]")
    lab.type(".number", "4")
    lab.choose_pattern("spectrum")
    lab.until(lambda: lab.text(".place") == "voxel_y[7], voxel_z[4]")
    lab.choose_pattern("volume_xz")
    lab.until(lambda: lab.text(".place") == "voxel_y[7]")
    assert lab.find(".number").get_attribute("value") == "7"


def test_a_box_on_a_spectrum_zooms_both_ways(lab):
    def ticks(anchor):
        script = "return [...document.querySelectorAll(arguments[0])].map((t) => t.textContent)"
        selector = f'.dp-explorer .picture text[text-anchor="{anchor}"]'
        return [
            int(text) for text in lab.browser.execute_script(script, selector) if text.isdigit()
        ]

    lab.explore("dp.explore(1000 * (np.arange(1000) % 2))")
    assert (np.ptp(ticks("middle")) >= 800, np.ptp(ticks("end")) >= 800) == (True, True)
    drag(lab, 80, 60)
    lab.until(lambda: np.ptp(ticks("middle")) < 300)
    assert np.ptp(ticks("end")) < 300


def test_the_frame_box_shows_the_frame_whatever_is_typed(lab):
    lab.explore("dp.explore(np.ones((3, 4, 2, 2)), frame=11)")
    for box, typed, shown in [
        (".number", "500", "11"),
        (".number", Keys.DELETE, "11"),
        ('[type="number"][aria-label="dim_1"]', "9", "3"),
        (".number", "-3", "0"),
        (".number", "-3", "0"),
    ]:
        lab.type(box, typed)
        assert lab.find(box).get_attribute("value") == shown


def test_a_logarithmic_scale_shows_what_a_strong_line_hides(lab):
    lab.explore(
        "waterfall = np.tile(np.geomspace(1, 100, 64), (30, 1))\n"
        "waterfall[:, 40:42] = 1e6; waterfall[0, 0] = 0\n"
        "dp.explore(waterfall)"
    )
    assert picture(lab)[:, 63].max() == 0
    lab.find(".log").click()
    lab.until(lambda: lab.text(".warning") == "1 zero or negative, drawn in the lowest colour")
    assert picture(lab)[5, [0, 41, 63]].tolist() == pytest.approx([0, 255, 255 / 3], abs=1.5)
    assert "1000000" in lab.text(".histogram")
    lab.browser.execute_script("arguments[0].style.fontFamily = 'DejaVu Sans'", lab.find(""))
    assert sticking_out(lab, ".histogram text", "svg") == []


def test_visibilities(lab, shared):
    path = shared / "data/pyuvdata_uvh5/zen.2458098.45361.HH_downselected.uvh5"
    lab.explore(f"dp.explore(dp.open({str(path)!r}))")
    assert lab.find(".pattern").get_attribute("value") == "waterfall"
    assert "2458098.457" in lab.text(".picture")
    half = round(lab.find("image").rect["height"] / 2 - 2)
    for down, time in [(-half, "2458098.456776"), (half, "2458098.457895")]:
        lab.mouse("image", 0, down).perform()
        lab.until(lambda time=time: time in lab.text(".readout"))
    lab.find('[type="range"][aria-label="polarization"]').send_keys(Keys.END)
    lab.until(lambda: "= yy" in lab.text(".place"))
    assert sticking_out(lab, "text", ".dp-explorer") == []

    lab.choose_pattern("spectrum")
    lab.until(lambda: lab.find(".picture .curve"))
    lab.mouse(".picture svg").perform()
    lab.until(lambda: "amplitude" in lab.text(".readout"))
    for selector in (".place", ".readout"):
        line = lab.find(selector)
        assert line.get_property("scrollWidth") <= line.get_property("clientWidth")


def test_a_histogram_shows_in_an_untrusted_notebook(lab):
    lab.run_cell("dp.stats(rng.normal(size=1000), bins=20)")
    lab.script("panel.content.activeCell.model.trusted = false")
    lab.until(lambda: lab.script("return !panel.content.activeCell.model.outputs.get(0).trusted"))
    image = lab.until(lambda: lab.browser.find_element(By.CSS_SELECTOR, "img[alt=Histogram]"))
    pixels = np.asarray(Image.open(io.BytesIO(image.screenshot_as_png)).convert("RGB"))
    assert 0.1 < (pixels == (0x3B, 0x82, 0xC4)).all(axis=2).mean() < 0.7


def test_a_bar_shows_before_the_first_task_ends(lab, folder):
    lab.start_cell(
        "def held(frames):\n"
        "    while not os.path.exists('seen'): time.sleep(0.05)\n"
        "    return frames\n"
        "frames = dp.from_array(np.ones((1, 2, 2))).frames('projection')\n"
        "dp.stats(frames.map(held, dtype='f8', shape=(2, 2))).count * 1111"
    )
    try:
        lab.until(lambda: lab.browser.find_element(By.CSS_SELECTOR, ".jp-OutputArea progress"))
        first = lab.page()
        lab.until(lambda: lab.page() != first)  # its clock runs, although no task ends
    finally:
        (folder / "seen").touch()
    lab.until(lambda: "4444" in lab.page() and "tasks" not in lab.page())


def test_a_scan_and_a_job_show_as_tables(lab, phantom):
    def rows():
        found = lab.browser.find_elements(By.CSS_SELECTOR, ".jp-OutputArea tr")
        return dict(row.get_property("innerText").split("\t") for row in found)

    lab.run_cell(f"scan = dp.tomo.open_scan({str(phantom)!r})\nscan")
    assert lab.until(rows)["projections"] == "60 of 24 x 40 uint16, 112.50 kiB"
    assert rows()["angle"] == "0 to 177 degrees"
    lab.run_cell("dp.save(scan.projections, 'copy.zarr', compute=False)")
    assert "saving copy.zarr" in lab.until(rows)["stages"]


@pytest.mark.parametrize(
    ("calendar", "day"), [("standard", "2001-03-02"), ("360_day", "2001-02-30")]
)
def test_dates_along_an_axis(lab, calendar, day):
    lab.explore(
        "import xarray\n"
        f"days = xarray.date_range('2001-02-28', periods=300, calendar={calendar!r})\n"
        "coords = {'time': days, 'height': 2.0, 'lat': (('y', 'x'), rng.random((4, 5)))}\n"
        "tas = xarray.DataArray(rng.random((300, 4, 5)), coords, ('time', 'y', 'x'))\n"
        "dp.explore(tas, frame=2)"
    )
    assert lab.text(".place") == f"time[2] = {day}"
    assert lab.text(".title").endswith("height = 2")
    lab.choose_pattern("sinogram")
    lab.until(lambda: "2001-02-28" in lab.text(".picture"))
    assert sticking_out(lab, "text", ".dp-explorer") == []


def test_a_kernel_that_is_busy_and_then_shut_down(lab, folder):
    lab.explore("a = volume(9, 20, 30)\ndp.explore(a, beside=-a)")
    # This holds the interpreter, so even a kernel that answers widgets on another thread is busy.
    lab.execute("import ctypes; open('busy', 'w').close(); ctypes.PyDLL(None).sleep(3)")
    lab.until((folder / "busy").exists)
    lab.type(".number", "5")
    lab.until(lambda: "Waiting" in lab.find(".notice").text)
    lab.until(lambda: not lab.find(".notice").is_displayed())

    assert "still picture" not in lab.page()
    lab.script("return panel.context.save()")
    shut_down(lab)
    lab.until(lambda: GONE in lab.find(".notice").text)
    assert float(lab.find(".panels").value_of_css_property("opacity")) < 0.5
    lab.browser.refresh()
    lab.until(
        lambda: "still picture" in lab.page() and "model not found" in lab.browser.page_source
    )
    assert "Error" not in lab.page()
    shut_down(lab)


@pytest.mark.thorough
def test_a_restarted_kernel_is_noticed(lab):
    lab.explore("dp.explore(volume(9, 20, 30))")
    lab.script("return panel.sessionContext.restartKernel()")
    lab.until(lambda: GONE in lab.find(".notice").text)
    shut_down(lab)


@pytest.mark.thorough
def test_a_job_after_an_interrupt_ends(lab):
    lab.run_cell(CLUSTER)
    lab.start_cell("dp.stats(lazy(5))")
    lab.until(lambda: lab.browser.find_element(By.CSS_SELECTOR, ".jp-OutputArea progress"))
    lab.script("return panel.sessionContext.session.kernel.interrupt()")
    lab.until(lambda: "KeyboardInterrupt" in lab.page())
    lab.start_cell("dp.stats(lazy(0)).count")
    lab.until(lambda: "no workers" in lab.page() or "\n160" in lab.page())
    shut_down(lab)


@pytest.mark.thorough
def test_a_plot_whose_cluster_closes_says_so_and_can_be_tried_again(lab):
    lab.run_cell(
        'with dp.scheduler("local"):\n    explorer = dp.explore(lazy(0.2))\n    time.sleep(1)\n'
        "explorer"
    )
    lab.until(lambda: "the cluster was closed" in lab.text(".plot"))
    lab.find(".plot button").click()
    lab.until(lambda: lab.find(".plot svg"))
    shut_down(lab)


@pytest.mark.thorough
def test_the_tour_shows_its_explorers_whole(server, folder):
    shutil.copy(ROOT / "examples/tour.ipynb", folder)
    server.browser.set_window_size(1280, 1400)
    server.run_notebook("tour.ipynb")
    server.until(lambda: len(server.find_all(".picture")) == 4 or "Traceback" in server.page())
    assert "Traceback" not in server.page()
    server.until(lambda: len(server.find_all('[data-label="NaN"]')) == 4)
    for explorer in server.browser.find_elements(By.CSS_SELECTOR, ".dp-explorer"):
        server.browser.execute_script("arguments[0].style.fontFamily = 'DejaVu Sans'", explorer)
    assert sticking_out(server, "th, td", ".side") == []
    shut_down(server)
