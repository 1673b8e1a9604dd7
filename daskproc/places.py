"""Where a file is: at a local path or at a URL. A URL keeps its credentials out of its text."""

from __future__ import annotations

import inspect
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote, unquote, urlsplit

from daskproc.errors import (
    ArgumentError,
    ArgumentTypeError,
    DaskprocError,
    MissingFileError,
    OutputExistsError,
    ReadError,
    WriteError,
)

T = TypeVar("T")

_VERSION_FACTS = ("ETag", "etag", "Last-Modified", "LastModified", "mtime", "created", "CRC")
_REQUESTS_AT_ONCE, _MOST_UNRANGED_BYTES = 32, 256 << 20
_PAUSES = (0.1, 0.5, 2.0)  # seconds before each new try of a request that failed
_TRUSTED_SECONDS = 2
# An upload holds this many parts of this size in memory at once. A store takes up to 10,000 parts.
_PARTS_AT_ONCE, _PART_BYTES, _MOST_PARTS = 2, 8 << 20, 9_000
UPLOAD_BYTES = 2 * _PARTS_AT_ONCE * _PART_BYTES


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][\w+:.-]+://", location) is not None


def public(text: str) -> str:
    """A path or a URL, without the URL's user, password and, on the web, query and fragment."""
    return "::".join(_parsed(link)[0] for link in _links(text)) if is_url(text) else text


def _links(url: str) -> list[str]:
    """Those of a chain such as `zip://a::https://b/c.zip`. A web address ends any chain."""
    first, mark, rest = url.partition("::")
    is_last = not mark or first.lower().startswith(("http://", "https://"))
    return [url] if is_last else [first, *_links(rest)]


def _parsed(link: str) -> tuple[str, list[str]]:
    """One URL without its secrets, and those."""
    scheme, mark, rest = link.partition("://")
    secrets = []
    if scheme.lower() in ("http", "https"):
        parts = urlsplit("/" + rest)
        rest, secrets = parts.path[1:], [parts.query, parts.fragment]
    site, slash, path = rest.partition("/")
    user, _, host = site.rpartition("@")
    return scheme + mark + host + slash + path, [user, *secrets]


def locate(path: Any, storage_options: Mapping[str, Any] | None = None) -> str:
    """A `Url`, or a path that means the same in any working folder."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"give a path, not {type(path).__name__}; from_array takes arrays")
    if isinstance(path, Url):
        return Url(path.full, storage_options or path.options)
    text = os.fspath(path)
    if text.startswith("file://"):
        text = text.removeprefix("file://")
        if os.path.splitdrive(text[1:])[0].endswith(":"):  # file:///C:/scan.nxs, on Windows
            text = text[1:]
        text = text if os.path.exists(text) else unquote(text)
    if is_url(text):
        return Url(text, storage_options)
    return str(Path(os.path.expanduser(text)).absolute())


def file_and_dataset(given: Any) -> tuple[str, str | None]:
    """The two parts of `file::/dataset`. A plain path has None for the second."""
    path, mark, name = getattr(given, "full", os.fspath(given)).partition("::/")
    return path, f"/{name}" if mark else None


class Url(str):
    """As text it is safe to show and to store. Only `full` and `options` may hold secrets."""

    full: str
    options: dict[str, Any]
    _known: tuple[float, Any] = (-math.inf, None)

    def __new__(cls, full: str, options: Mapping[str, Any] | None = None) -> Self:
        url = super().__new__(cls, public(full))
        url.full, url.options = full, dict(options or {})
        return url

    def __reduce__(self) -> tuple[Any, ...]:
        return Url, (self.full, self.options)

    def __fingerprint__(self) -> object:
        return self.full, self.options

    @property
    def is_web(self) -> bool:
        return self.startswith(("http://", "https://"))

    @property
    def endpoint(self) -> Any:
        """The address of its store, if the options give one."""
        return self.options.get("client_kwargs", {}).get("endpoint_url") or self.options.get(
            "endpoint_url"
        )

    @property
    def name(self) -> str:
        last = self._parts()[1].rpartition("/")[2]
        return unquote(last) if self.is_web else last

    @property
    def parent(self) -> Url:
        before, path, after = self._parts()
        return Url(before + path.rpartition("/")[0] + after, self.options)

    def __truediv__(self, name: str) -> Url:
        before, path, after = self._parts()
        for part in name.split("/"):
            if part == ".." and "/" in path:
                path = path.rpartition("/")[0]
            elif part not in ("", "."):
                path += "/" * bool(path) + (quote(part) if self.is_web else part)
        return Url(before + path + after, self.options)

    def with_name(self, name: str) -> Url:
        return self.parent / name

    def state(self, is_fresh: bool = False) -> tuple[int, str]:
        """The file's size, and what tells its versions apart. Opening it asks many times."""
        if is_fresh or time.monotonic() > self._known[0]:
            self._known = time.monotonic() + _TRUSTED_SECONDS, self.ask("info")
        facts = self._known[1]
        if facts["type"] != "file" or facts.get("mimetype") == "text/html":
            raise MissingFileError(f"{self} is a folder or a web page, not a file")
        if facts["size"] is None:
            raise ReadError(f"the server does not tell the size of {self}; download it")
        return facts["size"], version_in(facts)

    def has_versions(self) -> bool:
        """Whether `state` tells any two versions apart. A web server's times are whole seconds."""
        version = self.state()[1]
        return bool(version) and (not self.is_web or "ETag" in self._known[1])

    def is_file(self) -> bool:
        try:
            self.state()
        except MissingFileError:
            return False
        return True

    def names(self) -> list[str]:
        """What the folder holds. A web server may not tell."""
        try:
            found = self.ask("ls", detail=False)
        except MissingFileError:
            return []
        return [Url(path).name if self.is_web else path.rpartition("/")[2] for path in found]

    def files(self) -> list[str]:
        """The names of all files below this folder, at any depth."""
        prefix = self.system()[1].rstrip("/") + "/"
        with suppress(MissingFileError):
            found = (path.lstrip("/") for path in self.ask("find"))
            return [name for path in found if (name := path[len(prefix.lstrip("/")) :])]
        return []

    def get(self) -> bytes:
        return bytes(self.ask("cat_file"))

    def read(self, start: int, stop: int) -> bytes:
        def whole_reply(system: Any, path: str) -> bytes:
            if len(reply := system.cat_file(path, start=start, end=stop)) != stop - start:
                raise OSError(f"the server sent {len(reply):,} bytes instead of {stop - start:,}")
            return bytes(reply)

        return self.ask(whole_reply) if start < stop else b""

    def read_whole(self, size: int) -> bytes:
        """From a server that sends no parts."""
        if size > _MOST_UNRANGED_BYTES:
            raise ReadError(
                f"the server of {self} cannot send parts of a file; download it, or use a server "
                "that answers range requests"
            )
        return self.read(0, size)

    def serves_ranges(self) -> bool:
        """Some web servers answer each request with the whole file. This reads no more than 2."""

        def probe(system: Any, path: str) -> bool:
            # fsspec passes its own headers to each request, so these need another file system.
            headers = {**self.options.get("headers", {}), "Range": "bytes=0-0"}
            ranged = Url(self.full, {**self.options, "headers": headers}).system()[0]
            with ranged.open(path, block_size=0) as stream:
                return len(stream.read(2)) < 2

        return not self.is_web or self.ask(probe)

    def ask(self, request: str | Callable[[Any, str], Any], **options: Any) -> Any:
        """A method of fsspec's file system, or a function of it and the path, with a few tries."""
        try:
            return self._tried(request, **options)
        except DaskprocError:
            raise
        except FileNotFoundError:
            raise MissingFileError(f"{self} does not exist; check the URL") from None
        except Exception as error:
            raise ReadError(f"cannot read {self}: {self.explained(error)}") from None

    def _tried(self, request: str | Callable[[Any, str], Any], **options: Any) -> Any:
        system, path = self.system()
        for pause in (*_PAUSES, None):
            try:
                if callable(request):
                    return request(system, path)
                return getattr(system, request)(path, **options)
            except Exception as error:
                # fsspec says of a web server that the file is not found, whatever went wrong.
                cause = error.__cause__ if self.is_web and error.__cause__ else error
                status = getattr(cause, "status", 500)
                is_absent = isinstance(cause, KeyError) and self.startswith("zip:")  # older fsspec
                if is_absent or isinstance(cause, FileNotFoundError) or status == 404:
                    raise FileNotFoundError from None
                is_final = isinstance(cause, PermissionError | FileExistsError) or status in (
                    401,
                    403,
                )
                if pause is None or is_final or "Credentials" in type(cause).__name__:
                    raise cause from None
                time.sleep(pause)

    def system(self) -> tuple[Any, str]:
        """fsspec's file system for this URL, and the path in it."""
        import fsspec

        try:
            if "::" in self:
                return fsspec.url_to_fs(self.full, **self.options)
            key = os.getpid(), self.full.split("/")[2], self.split(":")[0], repr(self.options)
            if key not in _systems:
                options = {"use_listings_cache": False, **self.options}
                _systems[key] = fsspec.url_to_fs(self.full, **options)[0]
            return _systems[key], fsspec.core.strip_protocol(self.full)
        except ImportError as error:
            raise ReadError(
                f"cannot reach {self}: {error}; for S3 and HTTP, run "
                '`pip install "daskproc[remote]"`'
            ) from None
        except (ValueError, TypeError) as error:
            raise ArgumentError(f"cannot use {self}: {self.explained(error)}") from None

    def explained(self, error: BaseException) -> str:
        """Another library's message, which may quote anything that it was given."""
        if hasattr(error, "status") and hasattr(error, "message"):  # its text has a whole URL
            return f"the server answered {error.status} {error.message}"
        text, given = str(error) or type(error).__name__, list(self.options.values())
        text = text.replace(self.full, self)
        for value in given:
            if isinstance(value, Mapping):
                given += value.values()
            elif isinstance(value, str) and len(value) > 3:
                text = text.replace(value, public(value) if is_url(value) else "[hidden]")
        # A library may encode a URL anew, but its letters and digits stay as they are.
        secrets = " ".join(secret for link in _links(self.full) for secret in _parsed(link)[1])
        for word in sorted(set(re.findall(r"[A-Za-z0-9]{4,}", unquote(secrets))), key=len)[::-1]:
            text = text.replace(word, "[hidden]")
        return text

    def put(self, contents: bytes) -> None:
        self._change(lambda system, path: system.pipe_file(path, contents))

    def upload(self, file: Path, may_replace: bool = False) -> None:
        """It appears whole or not at all, and takes at most `UPLOAD_BYTES` up to 70 GB."""
        size = file.stat().st_size
        limits = {
            "chunksize": max(_PART_BYTES, size // _MOST_PARTS),
            "max_concurrency": _PARTS_AT_ONCE,
        }

        def send(system: Any, path: str) -> None:
            if size > _PART_BYTES:
                _abort_earlier_uploads(system, path)
            known = inspect.signature(getattr(system, "_put_file", system.put_file)).parameters
            options = {name: limit for name, limit in limits.items() if name in known}
            system.put_file(
                str(file), path, mode="overwrite" if may_replace else "create", **options
            )

        self._change(send)

    def download(self, file: Path) -> None:
        size = self.state()[0]
        with file.open("wb") as stream:
            for start in range(0, size, _PART_BYTES):
                stream.write(self.read(start, min(size, start + _PART_BYTES)))

    def copy_to(self, other: Url) -> None:
        """Within one store. A large file is copied there, and does not pass through here."""
        if self.state()[0] <= _PART_BYTES:
            other.put(self.get())
        else:
            other._change(lambda system, path: system.cp_file(self.system()[1], path))

    def remove(self) -> None:
        def delete(system: Any, path: str) -> None:
            with suppress(FileNotFoundError):
                system.rm_file(path)

        self._change(delete)

    def require_writable(self) -> None:
        if self.is_web or "::" in self:
            raise ArgumentError(f"cannot write to {self}; give a folder, or an object store's URL")

    def _change(self, request: Callable[[Any, str], Any]) -> None:
        try:
            self._tried(request)
        except DaskprocError:
            raise
        except FileExistsError:
            raise OutputExistsError(
                f"another job is writing {self}, or has written it; choose another name"
            ) from None
        except FileNotFoundError:
            raise WriteError(f"cannot write {self}: its bucket does not exist") from None
        except Exception as error:
            raise WriteError(f"cannot write {self}: {self.explained(error)}") from None

    def _parts(self) -> tuple[str, str, str]:
        """The path, and what is around it in a chain such as `zip://a::s3://b/c.zip`."""
        mark = r"\?|$" if self.is_web else r"::|$"
        found = re.fullmatch(rf"(.*?://)(.*?)/*((?:{mark}).*)", self.full, re.DOTALL)
        assert found is not None
        return found[1], found[2], found[3]


_systems: dict[Any, Any] = {}


def _abort_earlier_uploads(system: Any, path: str) -> None:
    """S3 keeps the parts of an upload that was killed, out of sight, and charges for them."""
    with suppress(Exception):  # another kind of store, or no right to list them
        bucket, key, _ = system.split_path(path)
        for upload in system.list_multipart_uploads(bucket):
            if upload["Key"] == key:
                system.abort_mpu(bucket, key, upload["UploadId"])


def joined(folder: str, name: str) -> str:
    return folder / name if isinstance(folder, Url) else os.path.join(folder, name)


def folder_of(path: str) -> str:
    return path.parent if isinstance(path, Url) else os.path.dirname(path)


def name_of(path: str) -> str:
    return path.name if isinstance(path, Url) else os.path.basename(path)


def is_file(path: str) -> bool:
    return path.is_file() if isinstance(path, Url) else os.path.isfile(path)


def size_of(path: str) -> int:
    """Of a file, or of all in a folder."""
    if isinstance(path, Url):
        return int(path.ask("du"))
    return sum(
        file.stat().st_size for file in (Path(path), *Path(path).rglob("*")) if file.is_file()
    )


def version_in(facts: Mapping[str, Any]) -> str:
    """What a server says of a file that changes with its contents, or "" if it says nothing."""
    return str(next((facts[key] for key in _VERSION_FACTS if facts.get(key)), ""))


def each(request: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Several requests at once. These threads only wait for a server."""
    items = list(items)
    if len(items) < 2 or threading.current_thread().name.startswith(__name__):
        return list(map(request, items))
    return list(waiters().map(request, items))


def waiters() -> ThreadPoolExecutor:
    return _waiters(os.getpid())


@cache
def _waiters(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_REQUESTS_AT_ONCE, __name__)
