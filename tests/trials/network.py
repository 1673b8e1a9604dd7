"""Several hosts on this machine, made of Linux namespaces. It needs root.

Each host has its own name, address, processes, `/tmp` and `/dev/shm`. They share one folder, and a
switch that leads nowhere else.
"""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.support import ROOT

INTERFACE = "ib0"
NAMES = ("login", "head", "n1", "n2")
# A range that is set aside for examples, and is never routed.
ADDRESSES = {name: f"192.0.2.{number}" for number, name in enumerate(NAMES, 1)}
_HARDWARE = {name: f"02:00:00:00:00:{number:02}" for number, name in enumerate(NAMES, 1)}

# The first process of a host. When its input closes, it ends, and all others there end with it.
_BOOT = """
hostname "$1"
mount -t tmpfs none /tmp
mount -t tmpfs none /dev/shm
mount --bind "$2/hosts" /etc/hosts
mount --bind "$2/nsswitch.conf" /etc/nsswitch.conf
ip link set lo up
echo ready
read -r
"""


class Host:
    def __init__(self, name, shared, cleanup):
        self.name, self.shared, self.address = name, shared, ADDRESSES.get(name)
        self.environment = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "TMPDIR": "/tmp",
        }
        self._cleanup = cleanup
        spaces = ["--net", "--uts", "--mount", "--ipc", "--pid", "--fork", "--mount-proc"]
        self._boot = subprocess.Popen(
            ["unshare", *spaces, "bash", "-ec", _BOOT, "boot", name, shared / "etc"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        cleanup.enter_context(self._boot)
        assert self._boot.stdout.readline() == b"ready\n"
        (first,) = psutil.Process(self._boot.pid).children()
        self.pid = first.pid

    def start(self, *command, log, env=None):
        """Start a command in the shared folder, with its output in the file `log` there."""
        with open(self.shared / log, "ab") as output:
            process = subprocess.Popen(
                self._entering(command),
                env=self.environment | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(self._boot.stdin.close)
        return process

    def run(self, *command, env=None, check=True):
        done = subprocess.run(
            self._entering(command),
            env=self.environment | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert not (check and done.returncode), done.stderr
        return done

    def ip(self, arguments):
        self.run("ip", *arguments.split())

    def _entering(self, command):
        inside = ["env", f"--chdir={self.shared}", *map(str, command)]
        return ["nsenter", f"--target={self.pid}", "--all", *inside]


class Network(ExitStack):
    """The hosts of `NAMES`. Leaving the block ends everything that runs on them."""

    def __init__(self, shared):
        super().__init__()
        self.shared = shared
        (shared / "etc").mkdir()
        lines = [f"{address} {name}\n" for name, address in ADDRESSES.items()]
        (shared / "etc/hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))
        (shared / "etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        self._switch = Host("switch", shared, self)
        self._switch.ip("link add name switch up type bridge")
        self._bridges = dict.fromkeys(NAMES, "switch")
        self.hosts = {name: self._plugged_in(name) for name in NAMES}

    def __getitem__(self, name):
        return self.hosts[name]

    def _plugged_in(self, name):
        host = Host(name, self.shared, self)
        ours = f"{name} netns {self._switch.pid}"
        theirs = f"{INTERFACE} address {_HARDWARE[name]} netns {host.pid}"
        subprocess.run(f"ip link add name {ours} type veth peer name {theirs}".split(), check=True)
        self._switch.ip(f"link set dev {name} up master switch")
        host.ip(f"address add {host.address}/24 dev {INTERFACE}")
        host.ip(f"link set {INTERFACE} up")
        # With fixed neighbours, a host that is cut off is silent, as one behind a router would be.
        for other in set(NAMES) - {name}:
            host.ip(f"neighbour add {ADDRESSES[other]} lladdr {_HARDWARE[other]} dev {INTERFACE}")
        return host

    def cut_off(self, name):
        """Lose the host's packets, without a word to either side. It keeps the shared folder."""
        self._switch.ip(f"link set dev {name} nomaster")

    def bring_back(self, name):
        self._switch.ip(f"link set dev {name} master {self._bridges[name]}")

    def delay(self, name, milliseconds):
        """Delay the host's packets in both directions, through VDE: not every kernel has netem."""
        bridge, near, far = (f"{name}-{part}" for part in ("bridge", "near", "far"))
        self._switch.ip(f"link add {bridge} up type bridge")
        for tap, master in ((near, bridge), (far, "switch")):
            self._switch.ip(f"tuntap add {tap} mode tap")
            self._switch.ip(f"link set {tap} up master {master}")
        self._switch.run("vde_switch", "--daemon", "--hub", "--tap", near, "--sock", f"/tmp/{name}")
        wire = f"sleep infinity | wirefilter -v /tmp/{name}:tap://{far} -d {milliseconds}"
        self._switch.start("sh", "-c", wire, log="wire.log")
        self._bridges[name] = bridge
        self.bring_back(name)
