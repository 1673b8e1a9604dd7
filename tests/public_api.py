"""The public functions, classes and members, found by introspection, and their docstrings' faults.

`python -m tests.public_api`, which `make lint` runs, holds them to numpydoc's validator.
"""

import dataclasses
import functools
import inspect
import re
import sys

from numpydoc.docscrape import NumpyDocString, get_doc_object
from numpydoc.validate import Validator, validate

import daskproc as dp
from daskproc.engine import Job, JobPlan
from daskproc.inspection.result import Histogram
from daskproc.pipelines.batch import ScanResult

# Users meet these classes as results or as their attributes, though no return type is just them.
OTHER_RESULTS = [Job, JobPlan, Histogram, ScanResult]
# Users get these from functions, as they do the classes without a public name, and never call them.
NOT_CALLED = {"dp.Data", "dp.Frames", "dp.Patches", "dp.records.Records"}

# An extended summary and "See Also" are optional. A summary starts on the line of the quotes, and
# that of a property is a noun. Only functions must have an example.
OPTIONAL = {"ES01", "SA01", "GL01", "GL02", "SS05"}
ABOUT_CALLING = {"PR01", "RT01"}
# Every step accepts these keywords, although its signature does not show them.
STEP_KEYWORDS = {"dim", "sweep"}


def public_objects():
    """Map each public name to its object. The classes of results count, and so do all members."""
    found, waiting = {}, [("dp", dp), *((cls.__name__, cls) for cls in OTHER_RESULTS)]
    while waiting:
        name, value = waiting.pop(0)
        if inspect.ismodule(value):
            waiting[:0] = [(f"{name}.{member}", getattr(value, member)) for member in value.__all__]
        elif is_ours(value) and value not in found.values():
            found[name] = value
            if inspect.isclass(value):
                waiting += [(f"{name}.{member}", item) for member, item in members_of(value)]
            else:
                waiting += [(result.__name__, result) for result in returned_classes(value)]
    return found


def function_of(value):
    """The function behind a property, a class method or a decorator."""
    if isinstance(value, property):
        value = value.fget
    elif isinstance(value, functools.cached_property):
        value = value.func
    return inspect.unwrap(getattr(value, "__func__", value))


def is_ours(value):
    value = function_of(value)
    is_documented_kind = inspect.isclass(value) or inspect.isfunction(value)
    return is_documented_kind and value.__module__.startswith("daskproc")


def members_of(cls):
    """If the docstring of a class lists its methods, only those are public."""
    listed = [entry.name for entry in NumpyDocString(inspect.getdoc(cls) or "")["Methods"]]
    names = listed or [name for name in dir(cls) if not name.startswith("_")]
    return [(name, inspect.getattr_static(cls, name)) for name in names]


def returned_classes(value):
    function = function_of(value)
    words = re.findall(r"\w+", str(function.__annotations__.get("return")))
    named = [function.__globals__.get(word) for word in words]
    return [item for item in named if inspect.isclass(item)]


class StepValidator(Validator):
    def __init__(self, obj_name):
        super().__init__(get_doc_object(obj_name))

    @property
    def doc_all_parameters(self):
        hidden = STEP_KEYWORDS - set(self.signature_parameters)
        entries = super().doc_all_parameters
        return {name: entry for name, entry in entries.items() if name not in hidden}


def faults(name, value):
    """List what is missing from one docstring, or wrong in it."""
    function = function_of(value)
    is_class = inspect.isclass(value)
    is_called = inspect.isfunction(value) or (is_class and name.startswith("dp."))
    is_called = is_called and name not in NOT_CALLED
    ignored = OPTIONAL if is_called else OPTIONAL | ABOUT_CALLING
    if is_class or "." in function.__qualname__:
        ignored = ignored | {"EX01"}
    checked = function if hasattr(value, "step") else get_doc_object(function)
    errors = validate(checked, StepValidator if hasattr(value, "step") else None)["errors"]
    found = [f"{code} {text}" for code, text in errors if code not in ignored]
    if is_class and not is_called and dataclasses.is_dataclass(value):
        found += undescribed_fields(value)
    if is_called and not (is_class and issubclass(value, Exception)):
        found += untyped_parameters(function)
    return found


def untyped_parameters(function):
    """`Any` tells an editor nothing. It may stand only for what is passed on to other code."""
    return [
        f"The parameter {name} needs a real type in place of Any"
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.annotation == "Any"
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def undescribed_fields(cls):
    sections = NumpyDocString(inspect.getdoc(cls))
    described = {entry.name for entry in sections["Attributes"]}
    names = [] if sections["Methods"] else [field.name for field in dataclasses.fields(cls)]
    missing = [name for name in names if not name.startswith("_") and name not in described]
    return [f"The attribute {name} is not described" for name in missing]


if __name__ == "__main__":
    objects = public_objects()
    lines = [f"{name}: {text}" for name, value in objects.items() for text in faults(name, value)]
    sys.exit("\n".join(lines) or None)
