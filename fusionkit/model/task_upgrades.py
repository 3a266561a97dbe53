"""The tasks of models that earlier releases saved."""

from __future__ import annotations

from fusionkit.tasks.classes.categorical import Categorical
from fusionkit.tasks.classes.classification import Classification
from fusionkit.tasks.classes.multilabel import Multilabel


def task_of_version_1(multilabel: bool) -> Categorical:
    """The task that release 0.1 kept as a flag, with the constants of that release."""
    return (Multilabel if multilabel else Classification)(floor=1e-6, tail=0.0)
