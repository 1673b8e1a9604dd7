"""Edits to the kernels' source that stand for a driver's bugs."""


def _replacing(old, new):
    def edit(source):
        assert old in source
        return source.replace(old, new)

    return edit


def wrong_when(condition):
    """Sorting networks do nothing where `condition` holds."""
    return _replacing("i < comparisons;", f"i < comparisons && !({condition});")


UNBUILDABLE = _replacing("typedef KEY Key;", "#error this driver is broken\n")
