"""From a cohort to calls that can be defended: python examples/cohort.py [FOLDER]

The data are Khan et al.'s childhood tumours, which come with daskelm. The results go to FOLDER (cohort-results).
The report needs the ``report`` extra.
"""

import sys
from importlib.resources import files
from pathlib import Path

import daskelm

KHAN = files("daskelm") / "_demo"


def main(folder="cohort-results"):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    # For your own data: daskelm.open_dataset("counts.tsv.gz", labels="clinical.tsv")
    training, new = (daskelm.open_dataset(KHAN / f"khan_{part}.csv.gz") for part in ("train", "test"))
    model = daskelm.ELMEnsembleClassifier(random_state=0)

    # Where a patient gave several samples, pass groups="patient" here and to fit, or the scores will be too high.
    result = daskelm.cross_validate(model, training, "label", n_repeats=1)
    print(result)
    result.report(folder / "report.html")

    model.fit(training, "label").save(folder / "khan.delm")
    print(f"\nTop genes\n{model.explain(top=3).round(3).to_string(index=False)}")

    calls = model.annotate(new)
    calls.to_csv(folder / "calls.tsv", sep="\t")
    print(f"\nNew tumours\n{calls.assign(truth=new.samples['label']).round(3).to_string()}")
    print(f"\nThe report, the model and the calls are in {folder}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
