"""Starting real jobs, on a network of their own where the system permits one."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from tests.support import ROOT, need

DASKPROC = [sys.executable, "-m", "daskproc"]

# Bring up `lo` (SIOCSIFFLAGS, IFF_UP), then become the command.
_WITH_LOOPBACK = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1));"
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


@cache
def confinement():
    """A prefix that leaves a command nothing but loopback. mpiexec listens on every interface."""
    for flags in ("-n", "-rn") if shutil.which("unshare") else ():
        prefix = ["unshare", flags, sys.executable, "-c", _WITH_LOOPBACK]
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return []


def mpiexec(ranks):
    program = Path(sys.executable).with_name("mpiexec")
    need(program.exists(), "the mpich package is not installed")
    return [program, "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n", ranks]


@contextmanager
def started(*command, cwd, env=None, path=()):
    """A job in a process group of its own, as under a shell. Nothing of it outlives the block."""
    job = subprocess.Popen(
        [*confinement(), *map(str, command)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT])), **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test runner in the background has SIGINT ignored, and its children would inherit that.
        preexec_fn=None if sys.platform == "win32" else _heed_interrupts,
    )
    with job:
        try:
            yield job
        finally:
            for process in family(job) if job.poll() is None else ():
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def _heed_interrupts():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def run(*command, cwd, env=None, timeout=300):
    with started(*command, cwd=cwd, env=env) as job:
        stdout, stderr = job.communicate(timeout=timeout)
    return subprocess.CompletedProcess(command, job.returncode, stdout, stderr)


def family(job):
    parent = psutil.Process(job.pid)
    return [parent, *parent.children(recursive=True)]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition, seconds=120, pause=0.02):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(pause)
