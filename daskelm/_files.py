"""Locations on disk or behind fsspec, and writing to them without harming what is there."""

import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

from daskelm._errors import DataError, import_extra

Location: TypeAlias = str | os.PathLike[str]

# What this process has read, and as what kind of file. No output may replace it, save a model that replaces a model.
_inputs: dict[tuple[Hashable, str], str] = {}


def is_remote(location: str) -> bool:
    return "://" in location


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def resolve(location: Location) -> str:
    """Return a URL or an absolute path, which means the same to a worker in another directory."""
    text = os.fspath(location).removeprefix("file://")
    return text.rstrip("/") if is_remote(text) else os.path.abspath(os.path.expanduser(text))


def filesystem(location: str, **options: Any) -> tuple[Any, str]:
    """The fsspec file system of a location, and the path within it.

    Its ``rm``, ``copy``, ``cat``, ``get`` and ``put`` take a path as a pattern. Use those that end in ``_file``.
    """
    import fsspec

    if not is_remote(location):
        return fsspec.filesystem("file", auto_mkdir=True), location
    # The driver would take them for part of the bucket's name, and quote them in its error.
    if re.match(r"s3a?://[^/]*(@|:.*@)", location):
        raise DataError(f"Cannot open {location}: its URL holds credentials. Give them in the AWS_* variables.")
    if location.startswith(("s3://", "s3a://")):
        import_extra("s3fs", "s3", f"Opening {location}")
        if "?versionId=" in location:
            raise DataError(f"Cannot open {location}: its versionId would be ignored. Give the name without it.")
    # A cached listing would hide what another process has written since.
    options["use_listings_cache"] = False
    if is_web(location):
        from daskelm._remote import WebFileSystem, open_session

        return WebFileSystem(get_client=open_session, **options), location
    try:
        if "::" not in location or re.search(r"::\w+://|^(zip|tar)://", location):
            return fsspec.core.url_to_fs(location, **options)
        # Here :: is part of a name, and joins no URLs.
        return fsspec.core.url_to_fs(location.replace("::", "__"), **options)[0], fsspec.core.strip_protocol(location)
    except (ImportError, ValueError) as error:
        raise DataError(f"Cannot open {location}: {error}. Check the URL.") from None


def is_folder(location: str) -> bool:
    fs, path = filesystem(location)
    # fsspec would download a web address whole, to search it for links.
    if is_web(location) and fs.info(path).get("mimetype") != "text/html":
        return False
    return bool(fs.isdir(path))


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


@contextmanager
def damage_as(faults: tuple[type[Exception], ...], what: str, remedy: str) -> Iterator[None]:
    """Report what a library raises for a damaged file as a DataError."""
    try:
        yield
    except DataError:
        raise
    except faults as error:
        raise DataError(f"{what} ({error}). {remedy}") from None


def reading(location: str) -> Any:
    return failing_as(f"Cannot read {location}", "Check the location and your access to it.")


def writing(location: str) -> Any:
    return failing_as(f"Cannot write {location}", "Choose a place that exists, is writable and has room.")


def open_binary(location: str, *, kind: str = "data", shared_as: str | None = None) -> IO[bytes]:
    """Remote files that are opened with the same ``shared_as`` share what they have fetched."""
    with reading(location):
        file = _open_remote(location, shared_as) if is_remote(location) else open(location, "rb")  # noqa: SIM115
    note_input(location, kind)
    return file


def _open_remote(location: str, shared_as: str | None) -> IO[bytes]:
    fs, path = filesystem(location)
    if not fs.async_impl:
        return fs.open(path, "rb")
    from daskelm._remote import Pages, RemoteFile, shared_pages

    return RemoteFile(shared_pages(fs, path, shared_as) if shared_as else Pages(fs, path), lambda: reading(location))


def for_each(action: Callable[[str], Any], paths: Iterable[str]) -> list[Any]:
    """Act on several paths at a time, since a remote call mostly waits."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(action, paths))


def remove_tree(location: str) -> None:
    if not is_remote(location):
        shutil.rmtree(location)
        return
    fs, path = filesystem(location)
    for_each(fs.rm_file, fs.find(path))
    # Only some file systems have folders that outlast their files.
    for folder in sorted(fs.find(path, withdirs=True), reverse=True):
        with suppress(OSError):
            fs.rmdir(folder)


def beside(location: str, purpose: str) -> str:
    """Make an unused hidden name in the same folder, from which a rename is atomic."""
    folder, _, name = location.rpartition("/")
    return f"{folder}/.{name[:100]}.{purpose}-{uuid.uuid4().hex[:8]}"


def note_input(location: str, kind: str = "data") -> None:
    """Keep outputs off this file or store from now on."""
    _inputs[_identity(location), kind] = _real(location)


def require_unread(output: Location, kind: str = "output") -> None:
    """Refuse an output that is, holds or lies within anything that has been read, under whatever name."""
    target = resolve(output)
    identity, real = _identity(target), _real(target)
    stores = {_identity(folder) for folder in {*_parents(target), *_parents(real)}}
    for (theirs, their_kind), source in list(_inputs.items()):
        is_held = _name(source).startswith(f"{_name(real)}/") and _identity(source) == theirs
        is_same = theirs is not None and theirs == identity and their_kind != kind
        if is_held or is_same or (their_kind == "store" and theirs is not None and theirs in stores):
            raise DataError(f"The output {target} would overwrite the input {source}. Choose another output.")


def check_output(output: Location, *, folder: bool = False) -> None:
    """Fail now, rather than after the long work, if the output cannot be written or would destroy an input."""
    require_unread(output)
    target = _real(resolve(output))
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


def require_room(target: str, n_bytes: int) -> None:
    if not is_remote(target) and n_bytes > (free := shutil.disk_usage(os.path.dirname(_real(target))).free):
        raise DataError(
            f"{target} would take at least {n_bytes // 10**6:,} MB, and its disk has {free // 10**6:,} MB free. "
            "Ask for less, or choose another place."
        )


@contextmanager
def replacing(output: Location, kind: str = "output") -> Iterator[IO[bytes]]:
    """Yield a file that takes the output's place if the block ends without an error, and is otherwise dropped."""
    require_unread(output, kind)
    target = _real(resolve(output))
    with writing(target), ExitStack() as stack:
        if is_remote(target):
            yield (copy := stack.enter_context(tempfile.NamedTemporaryFile()))
            copy.flush()
            fs, path = filesystem(target)
            fs.put_file(copy.name, path)
        elif _is_device(target):
            yield stack.enter_context(open(target, "ab"))
        else:
            partial = Path(beside(target, "partial"))
            stack.callback(partial.unlink, missing_ok=True)
            with open(partial, "xb") as file:
                if os.path.exists(target):
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)


def _real(location: str) -> str:
    return location if is_remote(location) or _is_device(location) else os.path.realpath(location)


def _is_device(path: str) -> bool:
    """Tell whether the path is a pipe, a terminal or the like, which must be written to and never replaced."""
    is_special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return is_special or path in ("/dev/stdout", "/dev/stderr")


def _name(location: str) -> str:
    """Spell a location in one way for all of its protocols, such as s3 and s3a."""
    if not is_remote(location):
        return location
    fs, path = filesystem(location)
    return fs.unstrip_protocol(path)


def _identity(location: str) -> Hashable:
    """Return a key that all links to a file share until it changes, or None where there is nothing to lose."""
    if is_remote(location):
        return _name(location)
    try:
        status = os.stat(location)
    except (OSError, ValueError):
        return None
    if stat.S_ISDIR(status.st_mode):
        return os.path.realpath(location)
    return (status.st_dev, status.st_ino, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


def _parents(location: str) -> list[str]:
    start = location.rfind("://") + 3 if is_remote(location) else 0
    return [location[: slash.start()] for slash in re.finditer("/", location) if slash.start() > start]
