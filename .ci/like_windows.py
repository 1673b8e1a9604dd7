"""Python imports this at its start under Wine 8, which differs from Windows in two ways."""

import _winapi
import functools
import time

# Wine lacks it, and `shutil` can do without it.
del _winapi.CopyFile2

# Windows' clock ticks 64 times a second. `distributed` waits until it reads one time twice.
time.time = functools.partial(lambda clock: clock() * 64 // 1 / 64, time.time)
