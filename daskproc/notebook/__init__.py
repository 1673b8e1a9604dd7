"""The explorer: a notebook widget for stepping through frames."""

from __future__ import annotations

from typing import TYPE_CHECKING

from daskproc.errors import require_extra
from daskproc.patterns import whole_number

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from daskproc.data import Data, Frames
    from daskproc.inspection.differences import Diff
    from daskproc.notebook.widget import Explorer


def explore(
    data: ArrayLike | Data | Frames[Data] | Diff,
    pattern: str | None = None,
    *,
    beside: ArrayLike | Data | None = None,
    labels: tuple[str, str] | None = None,
    frame: int = 0,
    contrast: tuple[float, float] = (1, 99),
    colormap: str = "gray",
    log: bool = False,
) -> Explorer:
    """Step through the frames of an array in a notebook, with each one's histogram and statistics.

    Only the frame on show is held in memory, so the array can be of any size. Images are drawn in
    the proportions of their coordinates, and the widget says so if one has to be stretched.

    Parameters
    ----------
    data : array, Data, Frames or the result of `diff`
        The numbers to look at. Of complex numbers, the amplitude is drawn.
    pattern : str, optional
        The pattern to begin with, such as ``"sinogram"``. By default, the first that gives images.
    beside : array or Data, optional
        A second array with the same axes, such as the data after a step. The two pictures share
        the slider, the zoom and the colour scale.
    labels : (str, str), optional
        The headings of `data` and of `beside`. By default, their names if those differ, and
        otherwise "data" and "beside".
    frame : int, default 0
        The number of the frame to begin with. Negative numbers count from the end.
    contrast : (float, float), default (1, 99)
        The percentiles of each frame, from 0 to 100, at the two ends of the colour scale.
    colormap : str, default "gray"
        The name of one of Matplotlib's colormaps.
    log : bool, default False
        Use a logarithmic scale, on which a strong line does not hide a faint background.

    Returns
    -------
    Explorer
        The widget. It shows itself as the last value of a cell. Code can read and set its
        `pattern`, `frame`, `contrast`, `colormap` and `log`.

    Examples
    --------
    >>> image = np.arange(12.0).reshape(3, 4)
    >>> explorer = dp.explore(image, beside=image**2, labels=("before", "after"), log=True)
    >>> explorer.pattern, explorer.frame
    ('image', 0)
    """
    require_extra("explore", "notebook", "anywidget", "matplotlib")
    from daskproc.notebook.widget import Explorer

    state = {"contrast": contrast, "colormap": colormap, "log": log}
    return Explorer(data, beside, pattern, labels, frame=whole_number(frame, "frame"), **state)
