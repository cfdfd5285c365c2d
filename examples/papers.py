"""The papers' comparisons on one cohort: python examples/papers.py [DATA LABEL_COLUMN]

By default the data are Khan et al.'s childhood tumours, which come with daskelm. One small cohort settles nothing;
docs/papers.md has the results on many.
"""

import sys
from importlib.resources import files

import daskelm

KHAN = files("daskelm") / "_demo" / "khan_train.csv.gz"
# Fewer nodes than samples. With more, every member is perfect in training, and pruning has nothing to go by.
N_HIDDEN = 20
NAMES = {
    "single ELM": "ELM",
    "whole vote": "V-ELM",
    "disagreement": "D-D-ELM",
    "double-fault": "DF-D-ELM",
    "g-mean": "VELM_AP",
    "random": "random half",
}
COLUMNS = ["members", "accuracy", "accuracy_sd", "g_mean"]


def main(path=KHAN, label="label"):
    data = daskelm.open_dataset(path)
    # One seed gives both runs the same folds. In each fold, every rule prunes the same pool.
    published = daskelm.ELMEnsembleClassifier.from_paper("velm-ap", n_hidden=N_HIDDEN, random_state=0)
    papers = daskelm.cross_validate(published, data, label, n_repeats=1, compare=True, sweep=[10, 30])
    default = daskelm.cross_validate(daskelm.ELMEnsembleClassifier(random_state=0), data, label, n_repeats=1)

    table = papers.scores.loc[list(NAMES), COLUMNS].rename(NAMES)
    table.loc["default recipe"] = default.scores.loc["daskelm", COLUMNS]
    print(f"Five folds\n{table.round(3).to_string()}")
    # Shukla and Yadav report the first of these two rows. Only the second estimates accuracy on new samples.
    print(f"\nVELM_AP, with its sizes searched\n{papers.sweep_best.round(3).to_string()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
