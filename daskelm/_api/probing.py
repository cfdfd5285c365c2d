"""Judge a matrix's scale from a few of its samples."""

from __future__ import annotations

from daskelm._api.bad_values import naming_bad_values
from daskelm._core.arrays import Array
from daskelm._core.detection import Profile, detect_scale
from daskelm._data.dataset import Contents
from daskelm._engine.blocks import read_probe


def probe_scale(contents: Contents, rows: Array | None = None) -> tuple[str, Profile]:
    with naming_bad_values(contents):
        probe = read_probe(contents.matrix, rows)
    profile = Profile.of(probe)
    return detect_scale(probe, profile), profile
