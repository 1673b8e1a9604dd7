"""What makes up a function or a class, for its fingerprint."""

from __future__ import annotations

import ast
import dis
import functools
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import xxhash

from daskproc.fingerprints.digests import NoFingerprintError
from daskproc.stamps import changed_at

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_INSTALLED = {"site-packages", "dist-packages"}
# What Python itself puts in a class, and may fill in later.
_CLASS_BOOKKEEPING = {"_abc_impl", "_hashable_values_", "_value2member_map_"}


def package_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


@functools.lru_cache(1024)
def is_installed(file: str) -> bool:
    """Whether a source file belongs to Python or to a package, and so changes only with it."""
    is_standard = file.startswith((_STANDARD_LIBRARY, "<frozen "))
    return is_standard or not _INSTALLED.isdisjoint(Path(file).parts)


def is_users(function: FunctionType) -> bool:
    return _package_with(function) != "daskproc" and not is_installed(function.__code__.co_filename)


def _package_with(function: FunctionType) -> str:
    """The package that has its code. A wrapper's `__module__` is that of what it wraps."""
    return str(function.__globals__.get("__name__")).partition(".")[0]


def version_of(package: str) -> str:
    return str(getattr(sys.modules.get(package), "__version__", ""))


def source_digest(file: str | None) -> str | None:
    """The digest of a source file. Code that was typed in a notebook has no file."""
    if not file:
        return None
    try:
        status = os.stat(file)
        return _file_digest(file, status.st_size, status.st_mtime_ns, changed_at(file, status))
    except OSError:
        return None


@functools.lru_cache(256)
def _file_digest(file: str, *_stamp: int) -> str:
    return xxhash.xxh3_128_hexdigest(Path(file).read_bytes())


def source_digests(function: FunctionType) -> dict[str, str]:
    """The digests of a function's file, and of the user's own modules that this imports."""
    found: dict[str, str] = {}
    waiting = [function.__globals__]
    for variables in waiting:
        file = variables.get("__file__")
        if file and file not in found and (digest := source_digest(file)):
            found[file] = digest
            names = _imported_names(file, variables.get("__package__"), digest)
            modules = filter(None, map(sys.modules.get, names))
            waiting += [vars(module) for module in modules if _is_local(module)]
    return found


@functools.lru_cache(256)
def _imported_names(file: str, package: str | None, _digest: str) -> list[str]:
    """All that a source file imports, by full names. Not each of those is a module."""
    names: list[str] = []
    with suppress(SyntaxError, ValueError, ImportError):  # a compiled module, or a failed import
        for node in ast.walk(ast.parse(Path(file).read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


def function_facts(function: FunctionType) -> list[Any]:
    """Its name, code, defaults and closure, and its module's source.

    Of a user's function, the global variables that it names count too. A library's are covered by
    the library's version.
    """
    code, package = function.__code__, _package_with(function)
    facts: list[Any] = [function.__module__, function.__qualname__, code.co_firstlineno]
    closure = list(_closure(function))
    modules = [value for value in closure if isinstance(value, ModuleType)]
    facts += [function.__defaults__, function.__kwdefaults__]
    facts += [[_name_of(value) if isinstance(value, ModuleType) else value for value in closure]]
    if package == "daskproc":
        return facts
    facts += [code, source_digest(function.__globals__.get("__file__")), version_of(package)]
    if is_users(function):
        names = names_in(code)
        facts += [vars(function), _named(function.__globals__, names, set())]
        modules += _local_imports(function)
        facts += [_module_facts(module, names, set()) for module in modules]
        if "environ" in names or "getenv" in names:
            facts += [{text: os.environ.get(text) for text in _texts_in(code)}]
    return facts


def whole_module_facts(module: ModuleType) -> list[Any]:
    """Of a module that is passed as a value, any variable may be used."""
    names = sorted(name for name in vars(module) if not name.startswith("__"))
    return _module_facts(module, names, set())


def code_facts(code: CodeType) -> tuple[Any, ...]:
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    return code.co_code, code.co_consts, code.co_names, code.co_varnames, arguments


def class_facts(kind: type) -> list[Any]:
    """Its name and version; of a user's class also its bases, methods and attributes."""
    facts: list[Any] = [kind.__module__, kind.__qualname__, version_of(package_of(kind))]
    module = sys.modules.get(kind.__module__)
    if module is not None and not _is_local(module):
        return facts
    members = {
        name: getattr(value, "__func__", None) or getattr(value, "fget", value)
        for name, value in vars(kind).items()
        if name not in _CLASS_BOOKKEEPING
        and (isinstance(value, FunctionType) or not name.startswith("__"))
    }
    return [*facts, source_digest(getattr(module, "__file__", None)), kind.__bases__, members]


def draws_random_numbers(function: FunctionType) -> bool:
    """A guess, by the names that it uses. A wrong yes only costs time."""
    names = [function.__name__, *(names_in(function.__code__) if is_users(function) else ())]
    return any("rand" in name.lower() or "rng" in name.lower() for name in names)


def names_in(code: CodeType) -> list[str]:
    """The global names and attributes that some code uses, in its inner functions too."""
    names = {name for part in _with_inner(code) for name in part.co_names}
    if "getattr" in names or "globals" in names:  # which take a name as a text
        names.update(_texts_in(code))
    return sorted(names)


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from _with_inner(value)


def _texts_in(code: CodeType) -> list[str]:
    constants = (value for part in _with_inner(code) for value in part.co_consts)
    return [value for value in constants if isinstance(value, str) and value.isidentifier()]


def _local_imports(function: FunctionType) -> Iterator[ModuleType]:
    """The user's own modules that a function imports in its body. It may not have run yet."""
    for level, members, name in _imports_in(function.__code__):
        if level or _is_local_package(name.partition(".")[0]):
            try:
                yield __import__(name, function.__globals__, None, members, level)
            except Exception as error:  # whatever the module's own code raises
                raise NoFingerprintError(f"a function's import fails: {error}") from None


@functools.lru_cache(256)
def _imports_in(code: CodeType) -> list[tuple[Any, ...]]:
    """The level, members and module of each import. The first two are loaded just before it."""
    found = []
    for part in _with_inner(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for number, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                found.append(tuple(each.argval for each in steps[number - 2 : number + 1]))
    return found


def _is_local_package(name: str) -> bool:
    """Whether a top-level module is the user's own, which is found without importing it."""
    if module := sys.modules.get(name):
        return _is_local(module)
    spec = importlib.util.find_spec(name)
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return any(not is_installed(str(place)) for place in places)


def _closure(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # the variable has no value yet
            yield None


def _is_local(module: ModuleType) -> bool:
    """Whether a module is the user's own."""
    if module.__name__ == "__main__":
        return True
    file = vars(module).get("__file__")
    places = [file] if file else vars(module).get("__path__", [])  # a folder without __init__.py
    is_ours = module.__name__.partition(".")[0] == "daskproc"
    return not is_ours and any(not is_installed(str(place)) for place in places)


def _name_of(module: ModuleType) -> str:
    return f"{module.__name__} {version_of(module.__name__.partition('.')[0])}"


def _named(variables: dict[str, Any], names: list[str], seen: set[str]) -> dict[str, Any]:
    found = {name: variables[name] for name in names if name in variables}
    return {
        name: _module_facts(value, names, seen) if isinstance(value, ModuleType) else value
        for name, value in found.items()
    }


def _module_facts(module: ModuleType, names: list[str], seen: set[str]) -> list[Any]:
    """In `settings.GAIN`, the value counts if the module `settings` is the user's own."""
    if module.__name__ in seen or not _is_local(module):
        return [_name_of(module)]
    seen.add(module.__name__)
    file = getattr(module, "__file__", None)
    return [_name_of(module), source_digest(file), _named(vars(module), names, seen)]
