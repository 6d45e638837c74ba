"""Reading a model file, which may hold any of the estimators."""

from os import PathLike
from typing import Any

from fastlogit.estimators.base import LINKS
from fastlogit.estimators.cross_validation import LogisticRegressionCV
from fastlogit.estimators.logistic import LogisticRegression
from fastlogit.estimators.sgd import SGDClassifier
from fastlogit.storage import saving

KINDS = {kind.__name__: kind for kind in (LogisticRegression, LogisticRegressionCV, SGDClassifier)}


def load(path: str | PathLike[str]) -> Any:
    """Read an estimator that `save` wrote, in this release or an earlier one.

    Loading runs no code from the file, and takes time and memory in proportion to its size.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    LogisticRegression, LogisticRegressionCV or SGDClassifier

    Raises
    ------
    ValueError
        If the file is damaged, is not a model file, or has a newer format.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     LogisticRegression().fit([[0], [1]], ["ham", "spam"]).save(f"{folder}/spam.fastlogit")
    ...     model = load(f"{folder}/spam.fastlogit")
    >>> model.predict([[2]]).tolist()
    ['spam']
    """
    return saving.read(path, KINDS, LINKS)
