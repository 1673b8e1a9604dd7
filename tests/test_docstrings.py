"""The examples in the public docstrings, and the check that `make lint` makes of them."""

import contextlib
import doctest
import inspect
import tempfile
from typing import Any

import numpy as np

import daskproc as dp
from tests.public_api import faults, function_of, public_objects
from tests.support import ROOT, python


def run_examples():
    """Run each docstring's examples in an empty folder, and return the counts (failed, tried)."""
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for name, value in public_objects().items():
        text = function_of(value).__doc__ or ""
        given = {"np": np, "dp": dp, "__name__": "__main__"}
        temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        with temporary as folder, contextlib.chdir(folder):
            runner.run(doctest.DocTestParser().get_doctest(text, given, name, None, 0))
    return runner.failures, runner.tries


def test_every_example_gives_what_it_shows():
    # Some examples register steps and formats, which must not reach the other tests.
    result = python("-m", __name__, cwd=ROOT)
    assert result.stdout.startswith("0 failed"), result.stdout
    assert int(result.stdout.split()[-1]) > 100


def test_help_shows_the_shared_parameters():
    assert 'backend : {"auto"' in inspect.getdoc(dp.median)
    assert "storage_options : dict" in inspect.getdoc(dp.save)
    assert "seed : int, default 0" in inspect.getdoc(dp.samplers.Random)


def test_the_lint_finds_what_a_docstring_lacks():
    def halve(values: "Any"):
        """Halve some values."""
        return values / 2

    halve.__qualname__ = "halve"
    *of_the_docstring, of_the_type = faults("dp.halve", halve)
    assert {text[:4] for text in of_the_docstring} == {"PR01", "RT01", "EX01"}
    assert "in place of Any" in of_the_type


if __name__ == "__main__":
    print("{} failed of {}".format(*run_examples()))
