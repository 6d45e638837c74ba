"""Logistic classification that reaches the optimum quickly, with no tuning.

The kernels need only NumPy. SciPy and scikit-learn load when an estimator is first named.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastlogit._kernels.ufuncs import log_sigmoid, sigmoid
from fastlogit._version import __version__
from fastlogit.functions.config import show_config
from fastlogit.functions.hamming import hamming_distance, hamming_loss, pairwise_hamming
from fastlogit.functions.losses import (
    absolute_error,
    cross_entropy,
    cross_entropy_grad,
    loss_and_grad,
    softmax,
)
from fastlogit.functions.threshold import best_threshold

if TYPE_CHECKING:
    from fastlogit.estimators.cross_validation import LogisticRegressionCV
    from fastlogit.estimators.loading import load
    from fastlogit.estimators.logistic import LogisticRegression
    from fastlogit.estimators.sgd import SGDClassifier

__all__ = [
    "LogisticRegression",
    "LogisticRegressionCV",
    "SGDClassifier",
    "__version__",
    "absolute_error",
    "best_threshold",
    "cross_entropy",
    "cross_entropy_grad",
    "hamming_distance",
    "hamming_loss",
    "load",
    "log_sigmoid",
    "loss_and_grad",
    "pairwise_hamming",
    "show_config",
    "sigmoid",
    "softmax",
]

_ESTIMATOR_MODULES = {
    "LogisticRegression": "estimators.logistic",
    "LogisticRegressionCV": "estimators.cross_validation",
    "SGDClassifier": "estimators.sgd",
    "load": "estimators.loading",
}


def __getattr__(name: str) -> Any:
    if name in ("features", "plot"):
        return import_module(f"fastlogit.{name}")
    if name not in _ESTIMATOR_MODULES:
        raise AttributeError(f"module 'fastlogit' has no attribute {name!r}")
    module = import_module(f"fastlogit.{_ESTIMATOR_MODULES[name]}")
    return globals().setdefault(name, getattr(module, name))


def __dir__() -> list[str]:
    return sorted(__all__)
