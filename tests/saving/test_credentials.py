"""Headers reach a web server, failed requests are tried again, and no secret is ever shown."""

import traceback

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import daskproc as dp
from tests.servers import serving
from tests.support import SECRET

VALUES = np.arange(96.0).reshape(6, 4, 4)
NAMES = ["a.nxs", "a.tif", "a.zarr", "a.nc", "a.mindrecord", "a.parquet"]


def is_records(name):
    return name.endswith(("mindrecord", "parquet"))


def read(url, **options):
    if is_records(url):
        return dp.read_records(url, **options).batch(slice(None))["a"]
    return dp.open(url, **options).compute()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name in NAMES:
        if is_records(name):
            dp.write_records(folder / name, {"a": VALUES})
        else:
            dp.save(VALUES, folder / name)
    return folder


@pytest.fixture
def web(site):
    with serving(site) as server:
        yield server


@pytest.mark.parametrize("name", NAMES)
def test_a_token_is_sent_and_a_failed_request_is_tried_again(web, name):
    web.token, web.faults = f"Bearer {SECRET}", ["error", None, "error"]
    options = {"headers": {"Authorization": web.token}}
    assert_array_equal(read(f"{web.url}/{name}", storage_options=options), VALUES)
    assert not web.faults
    web.token = "another"
    with pytest.raises(dp.DaskprocError, match="401") as refusal:
        read(f"{web.url}/{name}", storage_options=options)
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize("before", ["", "name=UTF-8''a.nxs&", "name=a b&", 'name="a"&', "a=(b)>&"])
def test_a_signature_reaches_no_history_and_no_message(web, tmp_path, before):
    query = f"?{before}sig={SECRET}"
    saved = dp.save(dp.open(f"{web.url}/a.nxs{query}"), tmp_path / "copy.nxs")
    assert SECRET.encode() not in saved.read_bytes()
    with pytest.raises(FileNotFoundError) as refusal:
        dp.open(f"{web.url}/lost.nxs{query}")
    assert SECRET not in "".join(traceback.format_exception(refusal.value))
