"""A cluster of ours serves its own job alone. `test_everywhere` checks the same under MPI."""

import os
import socket
import ssl
import stat
import tempfile
import urllib.request
from datetime import UTC, datetime

import dask
import psutil
import pytest
from cryptography import x509

import daskproc as dp
from daskproc.cluster import tls
from tests.cluster.doors import assert_closed_to_strangers
from tests.support import UNDER_WINE

KEY = "distributed.comm.tls.client.key"


@pytest.fixture
def one_worker():
    with dask.config.set(num_workers=1):
        yield


@pytest.mark.skipif(UNDER_WINE, reason="Wine lists no sockets of a process")
def test_local_turns_strangers_away_and_leaves_no_key(one_worker, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with dp.scheduler("local") as client:
        assert_closed_to_strangers(client)
        assert dask.delayed(abs)(-1).compute() == 1
        assert client.scheduler.address in client._repr_html_()
        secret = dask.config.get(KEY).splitlines()[1]
        server = psutil.Process(client.run_on_scheduler(os.getpid))
        for process in (server, *server.children(recursive=True)):
            assert secret not in str([process.cmdline(), process.environ()])
        files = [path for path in tmp_path.rglob("*") if stat.S_ISREG(path.stat().st_mode)]
        assert not any(secret.encode() in path.read_bytes() for path in files)
    assert dask.config.get(KEY) is None


def test_each_certificate_is_new_and_suits_any_clock():
    first, second = tls.credentials(), tls.credentials()
    assert first[KEY] != second[KEY]
    certificate = x509.load_pem_x509_certificate(first["distributed.comm.tls.ca-file"].encode())
    assert certificate.not_valid_before_utc < datetime.fromtimestamp(0, UTC)
    assert certificate.not_valid_after_utc.year > 2200


def test_the_users_own_certificate_and_pages(one_worker, tmp_path):
    files = {name: tmp_path / name for name in tls.credentials()}
    for name, text in tls.credentials().items():
        files[name].write_text(text)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = {name: str(path) for name, path in files.items()}
    config |= {"distributed.comm.require-encryption": True, "daskproc.dashboard": port}
    with dask.config.set(config), dp.scheduler("local") as client:
        shown = ssl.get_server_certificate(
            ("127.0.0.1", int(client.scheduler.address.split(":")[2]))
        )
        assert shown == files["distributed.comm.tls.scheduler.cert"].read_text()
        assert client.dashboard_link.startswith(f"http://127.0.0.1:{port}/")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}/health") as page:
            assert page.read() == b"ok"


@pytest.mark.parametrize("setting", ["no", 70000, -1])
def test_an_unclear_wish_for_pages_is_refused(setting):
    with (
        dask.config.set({"daskproc.dashboard": setting}),
        pytest.raises(dp.DaskprocError, match="give true, false or a port"),
    ):
        dp.scheduler("local").__enter__()
