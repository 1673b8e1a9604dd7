"""The main job, with what macOS lacks taken away from Linux."""

import subprocess
import sys

from tests.support import ROOT, need, only_on_linux
from tests.systems import main_job

NOT_ON_MACOS = """
posix_fadvise posix_fallocate fdatasync RWF_NOWAIT O_DIRECT O_TMPFILE O_PATH O_NOATIME pipe2
copy_file_range splice memfd_create eventfd pidfd_open sched_getaffinity sched_setaffinity
getxattr setxattr listxattr removexattr
"""

# psutil has other means on macOS, so it alone gets to see /proc, in another place.
WITHOUT_PROC = """
mount --rbind /proc "$0" && mount -t tmpfs none /proc && mount -t tmpfs none /sys && exec "$@"
"""
JOB = """
import ctypes, os, runpy, sys

proc, lacking = sys.argv.pop(1), sys.argv.pop(1).split()
for name in lacking:
    vars(os).pop(name, None)

look_up = ctypes.CDLL.__getattr__
ctypes.CDLL.__getattr__ = lambda library, name: look_up(library, name.replace("renameat2", "gone"))

import psutil

psutil.PROCFS_PATH = proc
assert not os.listdir("/proc")
runpy.run_module("tests.systems.main_job", run_name="__main__")
"""


@only_on_linux
def test_the_bytes_are_the_same(phantom, tmp_path):
    expected = main_job.digests(phantom, tmp_path / "expected")
    unshare = ["unshare", "--map-root-user", "--mount"]
    need(subprocess.run([*unshare, "true"]).returncode == 0, "this user may not make namespaces")
    (proc := tmp_path / "proc").mkdir()
    job = [sys.executable, "-c", JOB, proc, NOT_ON_MACOS, phantom, tmp_path / "out"]
    done = subprocess.run(
        [*unshare, "sh", "-c", WITHOUT_PROC, proc, *job], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == expected
