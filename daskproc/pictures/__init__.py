"""Frames as pictures. Matplotlib loads only when one is drawn."""

from daskproc.pictures.static import plot_frame, require_extra

__all__ = ["plot_frame", "require_extra"]
