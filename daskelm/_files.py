"""Locations on disk or behind fsspec, and writing to them without harming what is there."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeAlias

from daskelm._errors import DataError, import_extra

Location: TypeAlias = str | os.PathLike[str]


def is_remote(location: str) -> bool:
    return "://" in location


def resolve(location: Location) -> str:
    """A URL or an absolute path, which means the same to a worker in another directory."""
    text = os.fspath(location).removeprefix("file://")
    return text.rstrip("/") if is_remote(text) else os.path.abspath(os.path.expanduser(text))


def filesystem(location: str) -> tuple[Any, str]:
    """The fsspec file system of a location, and the path within it."""
    import fsspec

    if not is_remote(location):
        return fsspec.filesystem("file", auto_mkdir=True), location
    # The driver would take them for part of the bucket's name, and quote them in its error.
    if re.match(r"s3a?://[^/]*(@|:.*@)", location):
        raise DataError(f"Cannot open {location}: its URL holds credentials. Give them in the AWS_* variables.")
    if location.startswith(("s3://", "s3a://")):
        import_extra("s3fs", "s3", f"Opening {location}")
    try:
        # A cached listing would hide what another process has written since.
        return fsspec.core.url_to_fs(location, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise DataError(f"Cannot open {location}: {error}. Check the URL.") from None


@contextmanager
def failing_as(what: str, remedy: str) -> Iterator[None]:
    """Report a failure of storage as a DataError. Remote file systems raise exception types of their own."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError) and type(error).__module__.split(".")[0] not in ("botocore", "aiohttp"):
            raise
        reason = getattr(error, "strerror", None) or str(error)
        reason = "it does not exist" if isinstance(error, FileNotFoundError) else reason.rstrip(".")
        raise DataError(f"{what}: {reason}. {remedy}") from None


def reading(location: str) -> Any:
    return failing_as(f"Cannot read {location}", "Check the location and your access to it.")


def writing(location: str) -> Any:
    return failing_as(f"Cannot write {location}", "Choose a place that exists, is writable and has room.")


def open_binary(location: str) -> IO[bytes]:
    with reading(location):
        if not is_remote(location):
            return open(location, "rb")
        fs, path = filesystem(location)
        return fs.open(path, "rb")


def beside(location: str, purpose: str) -> str:
    """An unused hidden name in the same folder, from which a rename is atomic."""
    folder, name = os.path.split(location)
    return f"{folder}/.{name[:100]}.{purpose}-{uuid.uuid4().hex[:8]}"


def check_output(output: Location, inputs: Iterable[Location | None] = (), *, folder: bool = False) -> None:
    """Fail now, rather than after the long work, if the output cannot be written or would destroy an input."""
    target = _real(resolve(output))
    for source in (_real(resolve(source)) for source in inputs if source is not None):
        if (
            source == target
            or source.startswith(f"{target}/")
            or (target.startswith(f"{source}/") and _is_zarr(source))
        ):
            raise DataError(f"The output {target} would overwrite the input {source}. Choose another output.")
    with writing(target):
        if is_remote(target):
            fs, path = filesystem(beside(target, "probe"))
            fs.pipe_file(path, b"")
            fs.rm_file(path)
        elif os.path.isdir(target) and not folder:
            raise DataError(f"Cannot write {target}: it is a folder. Give a file name.")
        elif os.path.isfile(target) and not os.access(target, os.W_OK):
            raise DataError(f"Cannot write {target}: it is read-only. Choose another output.")
        elif not os.path.isdir(os.path.dirname(target)):
            raise DataError(f"Cannot write {target}: its folder does not exist. Create it, or choose another output.")
        elif not _is_device(target):
            tempfile.TemporaryFile(dir=os.path.dirname(target)).close()


@contextmanager
def replacing(output: Location) -> Iterator[IO[bytes]]:
    """A file that takes the output's place once the block ends without an error, and is otherwise dropped."""
    target = _real(resolve(output))
    with writing(target):
        if is_remote(target):
            with tempfile.NamedTemporaryFile() as file:
                yield file
                file.flush()
                fs, path = filesystem(target)
                fs.put_file(file.name, path)
        elif _is_device(target):
            with open(target, "wb") as device:
                yield device
        else:
            yield from _replacing_locally(target)


def _replacing_locally(target: str) -> Iterator[IO[bytes]]:
    partial = beside(target, "partial")
    try:
        with open(partial, "xb") as file:
            if os.path.exists(target):
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


def _real(location: str) -> str:
    return location if is_remote(location) or _is_device(location) else os.path.realpath(location)


def _is_device(path: str) -> bool:
    """A pipe or a terminal, say, which must be written to and never replaced."""
    return path in ("/dev/stdout", "/dev/stderr") or (
        os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    )


def _is_zarr(location: str) -> bool:
    return any(os.path.exists(f"{location}/{marker}") for marker in ("zarr.json", ".zgroup"))
