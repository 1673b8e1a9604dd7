import re
from graphlib import TopologicalSorter

import grimp

import daskproc as dp
from tests.support import ROOT, python


def test_import_and_help_load_nothing_heavy():
    code = "import sys, daskproc.cli; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(python("-c", code).stdout.split())
    assert "click" in loaded
    assert not loaded & {"numpy", "dask", "distributed", "numba", "h5py", "zarr", "pyopencl"}


def test_every_public_name_loads():
    for name in dp.__all__:
        assert getattr(dp, name).__doc__, name


def test_no_import_goes_round_in_a_circle():
    """Steps load `Data` only inside their functions, since the methods of `Data` are steps."""
    graph = grimp.build_graph("daskproc", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    for module in graph.find_descendants("daskproc.steps") | graph.find_children(
        "daskproc.functions"
    ):
        imports[module] = {
            name
            for name in imports[module]
            if not name.startswith(("daskproc.data", "daskproc.functions.ranking"))
        }
    assert len(list(TopologicalSorter(imports).static_order())) > 100


def test_only_the_engine_builds_graphs():
    words = re.compile(r"\b(Task|HighLevelGraph|delayed|map_blocks|blockwise)\(")
    sources = (ROOT / "daskproc").rglob("*.py")
    found = [path for path in sources if words.search(path.read_text("utf-8"))]
    assert {path.relative_to(ROOT).parts[1] for path in found} == {"engine", "compat"}
