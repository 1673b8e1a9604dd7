"""Finding out, before work starts, whether a cluster's workers share a folder with this process."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from daskproc.errors import WriteError
from daskproc.settings.schedulers import active_client


def require_shared(folder: str | os.PathLike[str], *, scratch: bool = False) -> None:
    """Raise unless every worker sees this process's `folder` and may write there.

    Without a cluster, do nothing. A folder that is yet to be made is judged by its nearest parent
    that exists. Nothing is left behind.
    """
    client = active_client()
    if client is None:
        return
    wanted = Path(folder).absolute()
    existing = next(path for path in (wanted, *wanted.parents) if path.is_dir())
    # A folder of the same name on a worker's own disk would not hold this file.
    with tempfile.NamedTemporaryFile(dir=existing, prefix=".daskproc-probe-") as probe:
        # A worker that cannot be reached is about to be dropped by the scheduler.
        answers = client.run(_fault, probe.name, on_error="ignore")
    faults = {worker: fault for worker, fault in answers.items() if fault}
    if faults:
        worker = min(faults)
        role, remedy = (
            ("scratch", "set Dask's temporary-directory (DASK_TEMPORARY_DIRECTORY) to a folder")
            if scratch
            else ("output", "write to a folder")
        )
        others = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
        raise WriteError(
            f"worker {worker}{others} {faults[worker]} the {role} folder {existing}; "
            f"{remedy} that all machines share under one path"
        )


def _fault(probe: str) -> str:
    if not os.path.exists(probe):
        return "does not see"
    return "" if os.access(os.path.dirname(probe), os.W_OK | os.X_OK) else "may not write to"
