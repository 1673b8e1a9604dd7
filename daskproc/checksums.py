"""zlib's CRC-32, by the quickest library for each size."""

from __future__ import annotations

from typing import Any

import deflate

# From this many bytes on, it pays to use the function that releases the GIL.
_WORTH_RELEASING = 1 << 17


def crc32(data: Any, start: int = 0) -> int:
    """Compute the CRC-32 of a contiguous buffer.

    `deflate` is quick to call but holds the GIL, so large buffers go to `imagecodecs`.
    """
    if (len(data) if type(data) is bytes else memoryview(data).nbytes) < _WORTH_RELEASING:
        return deflate.crc32(data, start)
    import imagecodecs

    return imagecodecs.deflate_crc32(data, start)
