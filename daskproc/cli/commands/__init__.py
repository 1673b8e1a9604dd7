"""The commands. Each module defines the click command of its own name."""
