"""The version, for every layer that writes it into an output."""

__version__ = "0.3.0"
