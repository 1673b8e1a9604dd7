"""How ranks share out a batch system's allocation, and choose their network."""

import pytest

import daskproc as dp
from daskproc.cluster.allocation import Seat, common_interface, worker_share
from daskproc.settings import machine

GIB = 1 << 30
NETWORKS = {"lo": "127.0.0.1", "eth0": "192.0.2.1", "ib0": "198.51.100.1"}


def seat(host="a", cpus=range(16), cores=16, interfaces=NETWORKS):
    return Seat(host, frozenset(cpus), cores, 60 * GIB, interfaces)


@pytest.mark.parametrize(
    ("seats", "shares"),
    [
        ([seat()] * 4, [(8, 15), (8, 15)]),
        ([seat(cpus=range(4 * r, 4 * r + 4)) for r in range(4)], [(4, 15), (4, 15)]),
        (
            [seat(cpus=range(r % 2 * 8, r % 2 * 8 + 8)) for r in range(5)],
            [(4, 12), (8, 12), (4, 12)],
        ),
        ([seat(cores=2)] * 3, [(2, 20)]),
        ([seat(cpus=[0])] * 4, [(1, 15), (1, 15)]),
        ([seat("a")] * 3 + [seat("b")] * 2, [(16, 20), (8, 30), (8, 30)]),
    ],
    ids=["unbound", "bound to cores", "bound to sockets", "quota", "crowded", "two machines"],
)
def test_workers_share_their_machine(seats, shares):
    found = [worker_share(seats, rank) for rank in range(2, len(seats))]
    assert found == [(threads, gib * GIB) for threads, gib in shares]


def test_one_machine_stays_on_loopback_unless_told():
    assert common_interface([seat()] * 3, None) == "lo"
    assert common_interface([seat()] * 3, "ib0") == "ib0"


@pytest.mark.parametrize(
    ("wanted", "message"),
    [(None, "need an interface"), ("lo", "cannot join"), ("eth0", "b has no interface 'eth0'")],
)
def test_several_machines_need_an_interface_that_all_have(wanted, message):
    seats = [seat(), seat(), seat("b", interfaces={"lo": "127.0.0.1", "ib0": "198.51.100.2"})]
    with pytest.raises(dp.DaskprocError, match=f"{message}.*: ib0$"):
        common_interface(seats, wanted)
    assert common_interface(seats, "ib0") == "ib0"


@pytest.mark.parametrize(
    ("membership", "files", "slurm", "mebibytes"),
    [
        ("0::/", {"memory.max": 5 << 20}, {}, 5),
        ("0::/job/step", {"job/memory.max": 6 << 20, "job/step/memory.max": "max"}, {}, 6),
        ("3:cpu:/x\n2:memory:/job", {"memory/job/memory.limit_in_bytes": 7 << 20}, {}, 7),
        ("2:memory:/docker/abc", {"memory/memory.limit_in_bytes": 8 << 20}, {}, 8),
        ("0::/", {}, {"MEM_PER_NODE": "9"}, 9),
        ("0::/", {}, {"MEM_PER_CPU": "5", "CPUS_ON_NODE": "2"}, 10),
        ("0::/", {"memory.max": 11 << 20}, {"MEM_PER_NODE": "0"}, 11),
    ],
)
def test_the_tightest_memory_limit_counts(
    tmp_path, monkeypatch, membership, files, slurm, mebibytes
):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert machine.memory.__wrapped__() == mebibytes << 20
