"""A client, a scheduler and two workers, each on a host of its own, over TLS: `make test-hosts`.

Dask's timeouts keep their defaults, so a trial that cuts a host off takes a minute or two.
"""

import re
import time

import pytest

from tests.cluster.launch import wait_until
from tests.support import ROOT, cli_here
from tests.trials import job
from tests.trials.network import INTERFACE

ADDRESS = "tls://head:8786"
EXPORT = ["--normalize", "--pattern", "sinogram", "--sample", "random", "--shards", "4"]


@pytest.fixture
def cluster(network):
    """The certificate and the settings are those of the manual."""
    manual = (ROOT / "docs/clusters.md").read_text()
    network["login"].run(*re.search(r"^openssl .*", manual, re.MULTILINE)[0].split())
    settings = re.search(r"# ~/.config/dask/tls.yaml\n(.*?)```", manual, re.DOTALL)[1]
    (network.shared / "tls.yaml").write_text(settings.replace("/home/me", str(network.shared)))
    for host in network.hosts.values():
        host.environment["DASK_CONFIG"] = str(network.shared / "tls.yaml")
        host.environment["DASK_TEMPORARY_DIRECTORY"] = str(network.shared / "scratch")
    (network.shared / "scratch").mkdir()

    listening = ["--interface", INTERFACE, "--protocol", "tls", "--no-dashboard"]
    network["head"].start("dask", "scheduler", *listening, log="head.log")
    for name in ("n1", "n2"):
        network[name].start(
            "dask", "worker", ADDRESS, "--nthreads", 1, *listening, log=f"{name}.log"
        )
    wait_until(lambda: log(network, "head").count("Starting worker compute stream") == 2)
    return network


def log(network, name):
    return (network.shared / f"{name}.log").read_text()


def held_in_the_middle(network, timeout=120):
    """Start the job, and return once both workers are inside one of its tasks."""
    (network.shared / "hold").touch()
    command = ["python", "-m", "tests.trials.job", ADDRESS, timeout]
    client = network["login"].start(*command, log="login.log")
    wait_until(lambda: len(list(network.shared.glob("held-*"))) == 2 or client.poll() is not None)
    assert client.poll() is None
    return client


def cut_off(network, *names):
    for name in names:
        network.cut_off(name)
    (network.shared / "hold").unlink()


def assert_succeeds(network, client, expected):
    assert client.wait(400) == 0
    assert job.contents(network.shared / "out") == expected
    assert "Traceback" not in log(network, "login")


def assert_fails(network, client, expected, words):
    assert client.wait(400) == 1
    assert words in log(network, "login").splitlines()[-1]
    assert "Traceback" not in log(network, "login")
    # Workers that have lost only the client may still finish the first output.
    volume = network.shared / "out/volume.nxs"
    assert not volume.exists() or job.voxels(volume) == expected.voxels


def test_the_command_gives_the_same_bytes(cluster, scan, tmp_path):
    arguments = ["scan.nxs", "out/train.mindrecord", *EXPORT, "--scheduler", ADDRESS]
    cluster["login"].run("daskproc", "export", *arguments)
    assert cli_here("export", scan, tmp_path / "train.mindrecord", *EXPORT).returncode == 0
    assert job.shards(cluster.shared / "out") == job.shards(tmp_path)


def test_a_folder_of_one_host_is_refused(cluster):
    arguments = ["scan.nxs", "/tmp/train.mindrecord", *EXPORT, "--scheduler", ADDRESS]
    done = cluster["login"].run("daskproc", "export", *arguments, check=False)
    assert done.returncode == 1
    assert "does not see the output folder /tmp" in done.stderr.splitlines()[-1]


def test_a_slow_network_gives_the_same_bytes(cluster, expected):
    for name in ("head", "n2"):
        cluster.delay(name, 25)
    connect = "import socket, time; t = time.time(); socket.create_connection(('head', 8786))"
    assert (
        float(cluster["n2"].run("python", "-c", f"{connect}; print(time.time() - t)").stdout) > 0.09
    )
    client = held_in_the_middle(cluster)
    cut_off(cluster)
    assert_succeeds(cluster, client, expected)


@pytest.mark.parametrize("name", ["n2", "head", "login"])
def test_a_short_cut_changes_nothing(cluster, expected, name):
    client = held_in_the_middle(cluster)
    cut_off(cluster, name)
    time.sleep(10)
    cluster.bring_back(name)
    assert_succeeds(cluster, client, expected)


@pytest.mark.parametrize("comes_back", [True, False])
def test_the_job_outlives_a_worker_that_is_given_up(cluster, expected, comes_back):
    """The worker goes on writing to the shared folder while its tasks are run again."""
    cluster.delay("n1", 25)
    client = held_in_the_middle(cluster)
    cut_off(cluster, "n2")
    wait_until(lambda: "Remove worker" in log(cluster, "head"), 400)
    if comes_back:
        cluster.bring_back("n2")
    assert_succeeds(cluster, client, expected)


def test_a_worker_that_was_cut_off_just_before_the_job(cluster, expected):
    cluster.cut_off("n2")
    client = cluster["login"].start(
        "python", "-m", "tests.trials.job", ADDRESS, 120, log="login.log"
    )
    assert_succeeds(cluster, client, expected)


def test_without_its_workers_the_job_says_so(cluster, expected):
    client = held_in_the_middle(cluster, timeout=15)
    cut_off(cluster, "n1", "n2")
    assert_fails(cluster, client, expected, "has lost all its workers")


@pytest.mark.parametrize("name", ["head", "login"])
def test_without_its_scheduler_the_job_says_so(cluster, expected, name):
    client = held_in_the_middle(cluster)
    cut_off(cluster, name)
    assert_fails(cluster, client, expected, "the connection to the scheduler was lost")
