import nbclient
import nbformat
import pytest

from tests.support import ROOT

# On Windows, pyzmq says that it starts a thread.
pytestmark = pytest.mark.filterwarnings("ignore:Proactor event loop:RuntimeWarning")


def run_tour(folder, path=None):
    """The outputs of all cells, none of which may raise or warn."""
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", as_version=4)
    assert "path = None" in notebook.cells[1].source
    notebook.cells[1].source = notebook.cells[1].source.replace("path = None", f"path = {path!r}")
    nbclient.execute(notebook, cwd=folder)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    pages = [output.get("data", {}).get("text/html", "") for output in outputs]
    assert sum("still picture" in page for page in pages) == 4  # one for each working explorer
    return [output.data for output in outputs if output.output_type == "execute_result"]


def test_the_tour_runs_and_finds_the_bad_frames(tmp_path):
    results = run_tour(tmp_path)
    assert {"text/plain": "array([40, 77])"} in results
    assert sum("image/png" in result for result in results) == 2


@pytest.mark.thorough
def test_the_tour_runs_on_a_real_scan_of_another_shape(tmp_path, shared):
    results = run_tour(tmp_path, str(shared / "data/aps_tooth/tooth.h5"))
    assert "640" in results[1]["text/plain"]
