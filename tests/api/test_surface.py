"""What users' programs and files rely on. `released/surface.txt` may gain lines, but never lose or change one."""

import inspect
import json

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, cohort, values_of

import daskelm
from daskelm import plots
from daskelm._cli.main import cli
from daskelm._core.recipes import PAPERS
from daskelm._data.readers.formats import READERS

RELEASED = ROOT / "tests/released"


def arguments_of(name, function):
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else f"at {place}"
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        if parameter.name != "self":
            yield f"{name}: {parameter.name}{default} ({where})"


def members_of(name, instance):
    ours = [vars(kind) for kind in type(instance).__mro__ if kind.__module__.startswith("daskelm")]
    for member in sorted({*vars(instance), *(member for members in ours for member in members)}):
        # scikit-learn adds the methods for metadata routing.
        if not member.startswith("_") and not member.endswith("_request"):
            value = getattr(instance, member)
            yield from arguments_of(f"{name}.{member}", value) if inspect.ismethod(value) else [f"{name}.{member}"]
            if isinstance(value, pd.DataFrame) and name == "result" and member not in ("confusion", "probabilities"):
                yield from (f"{name}.{member}: column {column}" for column in value)


def chart_values(name, value):
    if not isinstance(value, dict) or not value:
        yield name
    else:
        for key, inner in value.items():
            yield from chart_values(f"{name}.{key}", inner)


def surface():
    for module in (daskelm, plots):
        for name in module.__all__:
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            # The other classes are handed to users, or raised.
            is_called = inspect.isfunction(value) or value is daskelm.ELMEnsembleClassifier
            yield from arguments_of(name, value) if is_called else [name]
    X, y = cohort(18, 60)
    model = daskelm.ELMEnsembleClassifier(3, n_keep=3, n_hidden=10, random_state=0).fit(X, y)
    yield from members_of("model", model)
    yield from members_of("plan", model.plan(X, y))
    yield from members_of(
        "result", daskelm.cross_validate(model, X, y, n_folds=2, n_repeats=1, compare=True, sweep=[5])
    )
    by_batch = daskelm.cross_validate(model, X, y, batches=np.arange(18) // 9)
    yield from (f"result.{name}: column {x}" for name in ("batches", "transfer") for x in getattr(by_batch, name))
    tree = daskelm.ELMEnsembleClassifier(1, n_hidden=5, hierarchy={"type0": "a"}, random_state=0)
    levels = daskelm.cross_validate(tree, X, y, n_folds=2, n_repeats=1, baseline=False).levels
    yield from (f"result.levels: column {column}" for column in levels)
    dataset = daskelm.open_dataset(RELEASED / "1" / "cells.zarr")
    yield from members_of("dataset", dataset)
    yield from ["dataset[mask]", "dataset[slice]"] * hasattr(dataset, "__getitem__")
    yield from (f"model.annotate_lazy: column {name}" for name in model.annotate_lazy(X).data_vars)
    yield from (f"model.annotate: column {column}" for column in model.annotate(X))
    yield from (f"model.explain: column {column}" for column in model.explain())
    yield from (f"model.explain: column {column}" for column in model.explain(samples=X))
    yield from ["model.panel_"] * hasattr(model.set_params(panel=5).fit(X, y), "panel_")
    yield from (f"paper {name}" for name in PAPERS)
    yield from (f"format {name}" for name in READERS)
    for name, command in cli.commands.items():
        yield f"daskelm {name}"
        yield from (f"daskelm {name} {flag}" for parameter in command.params for flag in parameter.opts if "-" in flag)
    yield from chart_values("chart", yaml.safe_load(next(ROOT.glob("helm/**/values.yaml")).read_text()))


def test_the_public_surface_is_the_pinned_one():
    found, pinned = set(surface()), set((RELEASED / "surface.txt").read_text().splitlines())
    assert not pinned - found, "These were released, and must keep working."
    assert not found - pinned, "Add these to surface.txt if they are to be kept for good; else make them private."


def test_a_store_of_format_1_opens_whole():
    for name in ("cells", "cohort"):
        expected = json.loads((RELEASED / "1" / f"{name}.json").read_text())
        data = daskelm.open_dataset(RELEASED / "1" / f"{name}.zarr").to_anndata()
        np.testing.assert_array_equal(values_of(data), expected["values"])
        assert [json.loads(table.to_json(orient="split")) for table in (data.obs, data.var)] == expected["annotations"]


@pytest.mark.filterwarnings("ignore:.*of the model's")
@pytest.mark.parametrize(
    ("name", "store"),
    [
        *[(f"{version}/{kind}", kind) for version in (1, 2, 3) for kind in ("cells", "cohort")],
        ("1/paper", "cohort"),
        ("2/panel", "cohort"),
        *[(f"3/{kind}", "cohort") for kind in ("panel", "paper", "studies", "site")],
        ("3/markers", "blood"),
    ],
)
def test_a_released_model_gives_the_same_answers(name, store):
    model = daskelm.load_model(RELEASED / f"{name}.delm")
    data = daskelm.open_dataset(*RELEASED.glob(f"*/{store}.zarr")).to_anndata()
    fewer = data[:, getattr(model, "panel_", slice(20, None))]
    found = {"calls": pd.concat([model.annotate(data), model.annotate(fewer)]), "genes": model.explain(3)}
    for kind, table in found.items():
        expected = pd.read_csv(RELEASED / f"{name}-{kind}.csv", keep_default_na=False, na_values={"match": ""})
        for column in expected:
            assert list(table[column]) == pytest.approx(list(expected[column]), abs=1e-5, nan_ok=True)


@pytest.mark.filterwarnings("ignore:The new samples seem to be", "ignore:The model as it was")
def test_an_updatable_model_of_format_2_grows():
    model, data = daskelm.load_model(RELEASED / "2" / "cells.delm"), RELEASED / "1" / "cells.zarr"
    assert model.update(data, "label").score(data, "label") > 0.95
    assert model._model.class_sizes.sum() == 2 * 45
    # A changed parameter brings new members. The old quantiles of the silent share stay, so their units must too.
    ensemble = model.set_params(n_hidden=9).update(data, "label")._model.ensemble
    assert len(ensemble.members[0].hidden.bias) == 9
    assert (ensemble.embeddings[0].silent_in_counts, ensemble.novelty.louder) == (False, 2.5)
