"""What each parameter may be, and the errors that say so."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from inspect import signature
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastlogit._kernels.penalty import Penalty
from fastlogit.data.loss_table import LOSSES

Rule = tuple[Callable[[Any], bool], str]  # a test, and what it asks for in words
SOLVERS = "auto", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"


def one_of(*options: Any) -> Rule:
    return lambda v: (v is None or isinstance(v, str)) and v in options, f"one of {options}"


def number(test: Callable[[Any], bool], wording: str, kind: type = Real) -> Rule:
    return lambda v: isinstance(v, kind) and not isinstance(v, bool) and test(v), wording


def either(first: Rule, second: Rule) -> Rule:
    return lambda v: first[0](v) or second[0](v), f"{first[1]}, or {second[1]}"


def sequence_of(rule: Rule) -> Rule:
    def test(values: Any) -> bool:
        values = np.asarray(values, object)
        return values.ndim == 1 and values.size > 0 and all(map(rule[0], values))

    return test, f"a list with each item {rule[1]}"


FLAG: Rule = lambda v: isinstance(v, bool | np.bool_), "True or False"
NONE: Rule = lambda v: v is None, "None"
COUNT = number(lambda v: v >= 1, "a whole number from 1", Integral)
POSITIVE = number(lambda v: v > 0, "a number above 0")
NOT_NEGATIVE = number(lambda v: 0 <= v < math.inf, "a finite number from 0")
FRACTION = number(lambda v: 0 <= v <= 1, "a number from 0 to 1")
# best_threshold gives -inf where even a probability of 0 should count as positive.
CUT = number(lambda v: 0 <= v <= 1 or v == -math.inf, "a number from 0 to 1")
WEIGHTS: Rule = (
    lambda v: isinstance(v, Mapping) and all(map(NOT_NEGATIVE[0], v.values())),
    "a dict of finite weights from 0",
)

RULES: dict[str, Rule] = {
    "C": POSITIVE,
    "Cs": either(COUNT, sequence_of(POSITIVE)),
    "alpha": NOT_NEGATIVE,
    "batch_size": either(one_of("auto"), COUNT),
    "class_weight": either(one_of(None, "balanced"), WEIGHTS),
    "early_stopping": FLAG,
    # X is below 1e100, so steps up to this size cannot overflow a score.
    "eta0": number(lambda v: 0 < float(v) <= 1e50, "a number above 0 and at most 1e50"),
    "fit_intercept": FLAG,
    "l1_ratio": either(FRACTION, NONE),
    "l1_ratios": sequence_of(FRACTION),
    "learning_rate": one_of("auto", "optimal", "constant"),
    "loss": (
        one_of(*LOSSES)[0],
        f"{' or '.join(map(repr, LOSSES))} (fastlogit fits logistic models: for the hinge loss, "
        "use scikit-learn's LinearSVC or SGDClassifier)",
    ),
    "max_iter": COUNT,
    "multi_class": one_of("multinomial", "ovr"),
    "n_iter_no_change": COUNT,
    "n_jobs": either(number(lambda v: v != 0, "a whole number other than 0", Integral), NONE),
    "penalty": one_of("auto", "l2", "l1", "elasticnet", None),
    "refit": FLAG,
    "scoring": (
        lambda v: v is None or isinstance(v, str) or callable(v),
        "one scorer, its name or None",
    ),
    "shuffle": FLAG,
    "solver": one_of(*SOLVERS),
    "threshold": either(CUT, sequence_of(CUT)),
    "tol": NOT_NEGATIVE,
    "validation_fraction": number(lambda v: 0 < v < 1, "a number between 0 and 1"),
    "verbose": either(FLAG, number(lambda v: v >= 0, "a whole number from 0", Integral)),
    "warm_start": FLAG,
}


def check_parameter(estimator: object, name: str, rule: Rule) -> None:
    value = getattr(estimator, name)
    if not rule[0](value):
        raise ValueError(
            f"The {name!r} parameter of {type(estimator).__name__} must be {rule[1]}. "
            f"Got {value!r} instead."
        )


def check_parameters(estimator: object, **own_rules: Rule) -> None:
    given = vars(estimator)
    kind: type = type(estimator)
    for name, default in _defaults(kind):
        if given.get(name, default) is not default:
            check_parameter(estimator, name, own_rules.get(name, RULES[name]))


@cache
def _defaults(kind: type) -> list[tuple[str, Any]]:
    """Those of fastlogit's own constructors, which need no check."""
    own = next(base for base in kind.__mro__ if base.__module__.startswith("fastlogit."))
    return [(name, p.default) for name, p in signature(own).parameters.items() if name in RULES]


def unit_penalty(penalty: str | None, l1_ratio: float | None) -> Penalty:
    """The penalty of strength 1 that two parameters describe."""
    if penalty is None:
        return Penalty(0.0, 0.0)
    if penalty == "elasticnet" and l1_ratio is None:
        raise ValueError("penalty='elasticnet' needs an l1_ratio from 0 to 1, but it is None.")
    ratio = {"l1": 1.0, "l2": 0.0}.get(penalty, float(l1_ratio or 0))
    return Penalty(ratio, 1 - ratio)
