"""Run as a process of its own: removes the temporary folders of a process that was killed.

Each line of its input lists all folders that are in use. The input ends when that process does.
"""

import json
import os
import shutil
import signal
import sys
import time
from contextlib import suppress

if __name__ == "__main__":
    for name in ("SIGHUP", "SIGINT", "SIGTERM"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    folders = []
    for line in sys.stdin:
        with suppress(ValueError):  # the kill cut the line short
            folders = json.loads(line)
    # Tasks may still be running. The rename keeps them from publishing a half removed output.
    for folder in folders:
        with suppress(OSError):
            os.rename(folder, folder + "-gone")
    for pause in (0, 1):  # a call that had already found a folder may add one last file
        if left := [name for f in folders for name in (f, f + "-gone") if os.path.lexists(name)]:
            time.sleep(pause)
        for name in left:
            shutil.rmtree(name, ignore_errors=True)
