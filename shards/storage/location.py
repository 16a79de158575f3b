"""A folder or file on any fsspec filesystem, with retries and errors that name the file."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar, cast

import pyarrow as pa

from trajfeed.shards.errors import (
    ConflictError,
    DeniedError,
    NotFoundError,
    StorageError,
    TrajfeedError,
    UsageError,
)
from trajfeed.shards.storage import local
from trajfeed.shards.storage.address import Address, Url
from trajfeed.shards.storage.checksum import ChecksumError, Extent, checksum
from trajfeed.shards.storage.counters import Counters
from trajfeed.shards.storage.retry import Retry, keep_trying, status_of

Result = TypeVar("Result")

_LARGEST_FILE = 2**31
_USUAL_SMALL_FILE = 2**20
_S3_CONFIG = {
    "retries": {"max_attempts": 0},  # ours have a deadline, and are counted
    "max_pool_connections": 32,
    # botocore spends a fifth of a request's CPU time on composing its own agent and on checking
    # parameters.
    "user_agent": "trajfeed",
    "parameter_validation": False,
}

# A filesystem does not survive a fork, so each process makes its own. The parent's stay listed
# in the child, because their finalizers would wait on an event loop that is not running there.
_filesystems: dict[tuple[int, str, str], Any] = {}


@dataclass(frozen=True)
class Entry:
    """A file in a listing. `modified` is Unix time, or None where storage does not tell."""

    size: int
    modified: float | None


class Location:
    """A URL with its storage options. Methods take a `name` below it, or "" for the URL itself."""

    def __init__(
        self, url: Url, storage_options: Mapping[str, Any] | None = None, retry: Retry | None = None
    ) -> None:
        self.address = Address.parse(url)
        self.options = dict(storage_options or {})
        if not isinstance(retry, Retry | None):
            raise UsageError(f"retry must be, say, Retry(deadline=600), not {retry!r}.")
        self.retry = retry or Retry()
        self.name = str(self.address)
        self.is_local = self.address.protocol == "file"
        self._reached = False

    def __repr__(self) -> str:
        return f"Location({self.name!r})"

    @property
    def fs(self) -> Any:
        """This process's fsspec filesystem, as fsspec makes it: for reading raw inputs."""
        return self._filesystem(own_retries=False)

    @property
    def path(self) -> str:
        """The path as `fs` takes it."""
        return self._path("")

    def describe(self, name: str) -> str:
        return f"{self.name}/{name}" if name else self.name

    def scrub(self, text: str) -> str:
        return self.address.scrub(text, self.options)

    def read(
        self,
        name: str,
        offset: int,
        size: int,
        check: Callable[[bytes], object] | None = None,
        counters: Counters | None = None,
        expected: int | None = None,
    ) -> bytes:
        """Up to `size` bytes, in one request. A reply that `check` rejects is asked for again."""
        tally = counters or Counters()

        def attempt(timeout: float) -> bytes:
            tally.requests += 1
            if self.is_local:
                data = local.read_range(self._path(name), offset, size)
            else:
                data = self._fetch(name, offset, size, timeout)
            tally.bytes += len(data)
            if len(data) > size and self.address.is_http:  # the server ignores ranges
                data = data[offset : offset + size]
            try:
                if check:
                    check(data)
            except ChecksumError as error:
                raise ChecksumError(str(error), checksum(data)) from None
            return data

        return self._run("read", name, attempt, expected or size, tally)

    def read_whole(
        self, name: str, limit: int = _LARGEST_FILE, check: Callable[[bytes], object] | None = None
    ) -> bytes:
        """A small file of unknown size, cut at `limit` bytes."""
        return self.read(name, 0, limit, check, expected=_USUAL_SMALL_FILE)

    def read_extent(self, name: str, extent: Extent, counters: Counters | None = None) -> bytes:
        return self.read(name, extent.offset, extent.size, extent.check, counters)

    def map_extent(self, name: str, extent: Extent, counters: Counters) -> pa.Buffer:
        """`read_extent` for a local file, without a copy: processes share its pages."""
        with self.explaining("read", name), pa.memory_map(self._path(name)) as file:
            data = file.read_buffer()[extent.offset : extent.offset + extent.size]
        counters.requests += 1
        counters.bytes += len(data)
        extent.check(data)
        return data

    def write(self, name: str, data: bytes, *, exclusive: bool = False) -> None:
        """Write a whole file at once. With `exclusive`, raise ConflictError if it exists."""

        def attempt(timeout: float) -> None:
            if self.is_local:
                local.write_atomically(self._path(name), data, exclusive=exclusive)
            else:
                mode = {"mode": "create"} if exclusive else {}
                self._call("pipe_file", timeout, self._writable(name, timeout), data, **mode)

        try:
            self._run("write", name, attempt, len(data))
        except ConflictError:
            if (
                not exclusive or self.read_whole(name) != data
            ):  # else a retry met its own first success
                raise

    def upload(self, source: str, name: str) -> None:
        """Copy the local file `source` to remote storage."""

        def attempt(timeout: float) -> None:
            self._call("put_file", timeout, source, self._writable(name, timeout))

        self._run("write", name, attempt, os.path.getsize(source))

    def size(self, name: str) -> int:
        info = self._run("read", name, lambda t: self._call("info", t, self._path(name)))
        return int(info["size"] or 0)

    def remove(self, name: str) -> None:
        with contextlib.suppress(NotFoundError):
            self._run("remove", name, lambda t: self._call("rm_file", t, self._path(name)))

    def list(self, name: str = "") -> dict[str, Entry | None]:
        """What is directly in a folder, afresh; None stands for a subfolder. "" is a plain file."""

        def attempt(timeout: float) -> Any:
            self._filesystem(own_retries=True).invalidate_cache()
            return self._call("ls", timeout, self._path(name), detail=True)

        try:
            listing = self._run("list", name, attempt)
        except NotFoundError:
            return {}
        start = len(self._path(name).rstrip("/")) + 1
        return {
            item["name"].rstrip("/")[start:]: _entry(item)
            for item in listing
            if not (item["name"].endswith("/") and len(item["name"]) == start)  # a folder marker
        }

    def _fetch(self, name: str, offset: int, size: int, timeout: float) -> bytes:
        span = {"start": offset, "end": offset + size}
        try:
            return cast(bytes, self._call("cat_file", timeout, self._path(name), **span))
        except Exception as error:
            if status_of(error)[0] == 416:  # the file ends before `offset`
                return b""
            raise

    def _path(self, name: str) -> str:
        full = self.address.full(name)
        if self.is_local or self.address.is_http:
            return full
        return str(self._filesystem(own_retries=True)._strip_protocol(full))

    def _writable(self, name: str, timeout: float) -> str:
        if self.address.is_http:
            raise UsageError(f"{self.name} is read-only. Write to a folder or to s3://.")
        path = self._path(name)
        if not self.address.is_s3:
            self._call("makedirs", timeout, path.rpartition("/")[0], exist_ok=True)
        return path

    def _filesystem(self, *, own_retries: bool) -> Any:
        import fsspec

        if self.is_local:
            return fsspec.filesystem("file")
        options = dict(self.options)
        if own_retries := own_retries and self.address.is_s3:
            options["config_kwargs"] = {**_S3_CONFIG, **options.get("config_kwargs", {})}
        host = f"{self.address.protocol}://{self.address.user}@{self.address.path.split('/')[0]}"
        settings = {k: v for k, v in os.environ.items() if k.startswith("AWS_")}
        key = os.getpid(), host, json.dumps([options, settings], sort_keys=True, default=repr)
        if key not in _filesystems:
            try:
                made = fsspec.url_to_fs(self.address.full(), skip_instance_cache=True, **options)[0]
            except (ImportError, TypeError, ValueError) as error:
                raise UsageError(f"Cannot open {self.name}: {self.scrub(str(error))}") from None
            if own_retries:
                made.retries = 1
            _filesystems.setdefault(key, made)
        return _filesystems[key]

    def _call(self, method: str, timeout: float, *arguments: Any, **options: Any) -> Any:
        fs = self._filesystem(own_retries=True)
        if not fs.async_impl:
            return getattr(fs, method)(*arguments, **options)
        from fsspec.asyn import sync

        return sync(fs.loop, getattr(fs, f"_{method}"), *arguments, timeout=timeout, **options)

    def _run(
        self,
        verb: str,
        name: str,
        attempt: Callable[[float], Result],
        size: int = 0,
        counters: Counters | None = None,
    ) -> Result:
        with self.explaining(verb, name):
            if self.is_local:
                return attempt(0)
            result = keep_trying(attempt, self.retry, size, counters or Counters(), self._reached)
        self._reached = True
        return result

    @contextlib.contextmanager
    def explaining(self, verb: str, name: str) -> Iterator[None]:
        """Turn any library's failure into ours. The original is dropped: it may hold secrets."""
        place = self.describe(name)
        try:
            yield
        except ChecksumError as error:
            raise ChecksumError(error.args[0]) from None
        except TrajfeedError:
            raise
        except Exception as error:
            status, code = status_of(error)
            if isinstance(error, FileNotFoundError):
                what = "its bucket" if code == "NoSuchBucket" else "it"
                raise NotFoundError(f"Cannot {verb} {place}: {what} does not exist.") from None
            if isinstance(error, FileExistsError) or status == 412:
                raise ConflictError(f"Cannot {verb} {place}: it already exists.") from None
            cause = self.scrub(getattr(error, "strerror", None) or str(error)) or "it timed out"
            message = f"Cannot {verb} {place}: {cause.rstrip('.')}."
            if isinstance(error, PermissionError) or status in (401, 403):
                remedy = "Access is denied: check the credentials and permissions."
                raise DeniedError(f"{message} {remedy}") from None
            if isinstance(error, TypeError) and self.options:
                raise UsageError(f"{message} Check the names of the storage options.") from None
            if "Credential" in type(error).__name__:
                remedy = "Set the AWS keys, or the storage option anon=true for public data."
                raise DeniedError(f"{message} {remedy}") from None
            raise StorageError(message) from None


def read_file(url: Url, storage_options: Mapping[str, Any] | None = None) -> bytes:
    return Location(url, storage_options).read_whole("")


def write_file(url: Url, data: bytes, storage_options: Mapping[str, Any] | None = None) -> None:
    Location(url, storage_options).write("", data)


def _entry(item: Mapping[str, Any]) -> Entry | None:
    if item["type"] == "directory":
        return None
    when = next((item[k] for k in ("mtime", "LastModified", "created") if item.get(k)), None)
    if isinstance(when, datetime):
        when = when.timestamp()
    return Entry(item.get("size") or 0, when if isinstance(when, int | float) else None)
