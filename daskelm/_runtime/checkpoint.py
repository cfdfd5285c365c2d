"""Keep a training run's finished stages and members, so that the same command can pick up from them.

The client writes them, so the workers need not see the folder.
"""

import hashlib
import json
import logging
from dataclasses import fields, is_dataclass
from typing import Any

from daskelm import _files
from daskelm._core.arrays import Record
from daskelm._data.matrix import Matrix
from daskelm._errors import DataError, redact
from daskelm._files import Location, check_output, filesystem, open_binary, replacing, resolve, writing
from daskelm._graphs.graph import Call, ClientData, Graph, Ref
from daskelm._model.archive import DAMAGE, read_archive, write_archive
from daskelm._plan.plan import Plan
from daskelm._runtime.runner import Runner
from daskelm._version import __version__

logger = logging.getLogger(__name__)

MANIFEST = "daskelm-checkpoint.json"
KIND = "checkpoint"
NOT_OF_TRAINING = ("class_weight", "description", "min_coverage", "own_rule", "verbose")


class Checkpoint:
    def __init__(self, folder: Location, matrix: Matrix, plan: Plan) -> None:
        """Claim the folder for this run, or refuse it if it belongs to another."""
        self.folder = resolve(folder)
        (fs, path), manifest = filesystem(self.folder), f"{self.folder}/{MANIFEST}"
        _files.require_unread(manifest, KIND)
        with writing(self.folder):
            # An object store has no folders to make, and making its bucket is not ours to do.
            if "://" not in self.folder:
                fs.makedirs(path, exist_ok=True)
            check_output(_files.beside(manifest, "probe"))
            self._names = {name.rpartition("/")[2] for name in (fs.ls(path, detail=False) if fs.exists(path) else ())}
        identity = _identity(matrix, plan)
        self._digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12]
        if MANIFEST not in self._names:
            with replacing(manifest, KIND) as file:
                file.write(json.dumps(identity, indent=2).encode())
        remedy = "Give another folder, or delete this one to start afresh."
        with open_binary(manifest, kind=KIND) as file:
            try:
                theirs = dict(json.load(file))
            except (ValueError, TypeError):
                raise DataError(f"The checkpoint in {self.folder} has a damaged {MANIFEST}. {remedy}") from None
        if differing := [name for name, value in identity.items() if theirs.get(name) != value]:
            raise DataError(
                f"The checkpoint in {self.folder} is from a run with other data or settings (these differ: "
                f"{', '.join(differing)}). {remedy}"
            )

    def compute(self, runner: Runner, graph: Graph, result: Ref) -> Any:
        self._restore(graph, result)
        needed = set(graph.needed_for([result]))
        unsaved = [ref for ref in graph.milestones if ref in needed and isinstance(graph.nodes[ref], Call)]
        results = []

        def receive(ref: Ref, value: Any) -> None:
            if ref == result:
                results.append(value)
            else:
                with replacing(f"{self.folder}/{self._name(ref)}", KIND) as file:
                    write_archive(file, _to_document(value))

        runner.run(graph, [*unsaved, result], receive)
        return results[0]

    def _restore(self, graph: Graph, result: Ref) -> None:
        saved = {ref for ref in graph.milestones if self._name(ref) in self._names}
        whole: dict[Ref, Any] = {}
        while unchecked := [ref for ref in graph.needed_for([result], saved) if ref in saved and ref not in whole]:
            for ref in unchecked:
                try:
                    with open_binary(f"{self.folder}/{self._name(ref)}", kind=KIND) as file:
                        whole[ref] = _from_document(read_archive(file))
                except DAMAGE:
                    logger.warning("The checkpoint's %s is damaged, and will be computed again.", self._name(ref))
                    saved.remove(ref)
        for ref, value in whole.items():
            graph.nodes[ref] = ClientData(value)
        if whole:
            n_members = sum(ref.name == "member" for ref in graph.milestones)
            n_done = sum(ref.name == "member" for ref in saved)
            logger.info("Resuming from %s, with %d of %d members finished.", redact(self.folder), n_done, n_members)

    def _name(self, ref: Ref) -> str:
        return f"{ref.name}-{ref.number}-{self._digest}.zip"


def _identity(matrix: Matrix, plan: Plan) -> dict[str, Any]:
    roles, multipliers = plan.roles, plan.pool.multipliers
    return {
        "daskelm version": __version__,
        "values": matrix.fingerprint(),
        "labels": _digest_of(roles.labels, plan),
        "batches": plan.batches and hashlib.sha256(plan.batches.codes.tobytes()).hexdigest(),
        "held-out samples": _digest_of(roles.parts, plan),
        "class_weight": None if multipliers is None else multipliers.tolist(),
    } | {name: repr(x) for name, x in vars(plan.parameters).items() if name not in NOT_OF_TRAINING}


def _digest_of(column: Any, plan: Plan) -> str:
    digest = hashlib.sha256()
    for start, stop in plan.layout.blocks:
        digest.update(column[start:stop].tobytes())
    return digest.hexdigest()


def _to_document(value: Any) -> Any:
    if isinstance(value, Record) and is_dataclass(value):
        saved = {field.name: _to_document(getattr(value, field.name)) for field in fields(value)}
        return {"record": type(value).__name__, "fields": saved}
    return list(map(_to_document, value)) if isinstance(value, list) else value


def _from_document(value: Any) -> Any:
    if isinstance(value, dict):
        kind = {kind.__name__: kind for kind in Record.__subclasses__()}[value["record"]]
        return kind(**{name: _from_document(field) for name, field in value["fields"].items()})
    return list(map(_from_document, value)) if isinstance(value, list) else value
