"""Putting a finished store in its place, without harming what is there or has appeared there meanwhile."""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from daskelm._data.stores.description import MARKER
from daskelm._errors import DataError
from daskelm._files import beside, filesystem, for_each, is_remote, remove_tree, writing


def check_replaceable(target: str, overwrite: bool) -> bool:
    """Refuse a target that must not be replaced, and return whether a store is there."""
    fs, path = filesystem(target)
    with writing(target):
        if not fs.exists(path) or (fs.isdir(path) and not fs.ls(path)):
            return False
        if not fs.isfile(f"{path}/zarr.json") or not _is_marked(fs.cat_file(f"{path}/zarr.json")):
            raise DataError(
                f"{target} exists and is not a daskelm store, or is one that another program has added to. Remove it, "
                "or choose another output."
            )
    if not overwrite:
        raise DataError(f"The store {target} exists. Pass --overwrite to replace it, or choose another output.")
    return True


def _is_marked(metadata: bytes) -> bool:
    try:
        return "format_version" in json.loads(metadata)["attributes"][MARKER]
    except (ValueError, LookupError, TypeError):
        return False


@contextmanager
def publishing(target: str, overwrite: bool) -> Iterator[str]:
    """Yield a place to write a store, which becomes ``target`` only if the block ends without an error."""
    target = target if is_remote(target) else os.path.realpath(target)
    staging = beside(target, "partial")
    with writing(target):
        try:
            yield staging
            is_replacing = check_replaceable(target, overwrite)
            (_copy_over if is_remote(target) else _swap)(staging, target, is_replacing)
        except BaseException:
            _discard(staging)
            raise


def _swap(staging: str, target: str, is_replacing: bool) -> None:
    earlier = beside(target, "replaced")
    try:
        if is_replacing:
            os.rename(target, earlier)
        # This fails if anything but an empty folder has taken the name.
        os.rename(staging, target)
    finally:
        if os.path.exists(earlier) and not os.path.exists(target):
            os.rename(earlier, target)
    shutil.rmtree(earlier, ignore_errors=True)


def _copy_over(staging: str, target: str, is_replacing: bool) -> None:
    """An object store cannot rename. The marker goes first and returns last, so no reader finds half a store."""
    (fs, source), (_, path) = filesystem(staging), filesystem(target)
    names = [name.removeprefix(f"{source}/") for name in fs.find(source) if name != f"{source}/zarr.json"]
    if is_replacing:
        fs.rm_file(f"{path}/zarr.json")
        remove_tree(target)
    try:
        fs.pipe_file(f"{path}/zarr.json", b'{"zarr_format": 3, "node_type": "group"}', mode="create")
    except FileExistsError:
        raise DataError(f"Another run is writing {target}. Choose another output.") from None
    except OSError:
        pass  # not every object store has conditional writes
    try:
        for_each(lambda name: fs.cp_file(f"{source}/{name}", f"{path}/{name}"), names)
        fs.cp_file(f"{source}/zarr.json", f"{path}/zarr.json")
    except BaseException:
        with suppress(Exception):
            for_each(fs.rm_file, [f"{path}/{name}" for name in [*names, "zarr.json"]])
        raise
    remove_tree(staging)


def _discard(staging: str) -> None:
    fs, path = filesystem(staging)
    # Tasks that were already running may still add a chunk or two after the first removal.
    for _ in range(10):
        with suppress(Exception):
            remove_tree(staging)
        time.sleep(0.3)
        with suppress(Exception):
            if not fs.exists(path):
                return
