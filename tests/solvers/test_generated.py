"""On generated dirty problems, `gap_` is a true bound however the fit ends, and most converge."""

import warnings
from functools import cache

import numpy as np
import pytest
from generated import dirty_problem
from reference import Reference, Separated
from sklearn.exceptions import ConvergenceWarning
from solver_helpers import SLACK

from fastlogit import LogisticRegression

BATCH = 20  # seeds in one test
N_QUICK, N_ALL = 200, 2_000
BATCHES = [
    pytest.param(first, marks=[pytest.mark.slow] * (first >= N_QUICK))
    for first in range(0, N_ALL, BATCH)
]
ENDINGS = {}, {"tol": 1e-2}, {"max_iter": 1}, {"max_iter": 4}


def fit(problem, **parameters):
    """The model, and every warning that it gave."""
    X, y, weights, C, l1_ratio, fit_intercept, _ = problem
    model = LogisticRegression(C=C, l1_ratio=l1_ratio, fit_intercept=fit_intercept, **parameters)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return model.fit(X, y, weights), caught


@cache
def default_fit(seed):
    return fit(dirty_problem(seed))


def is_separated(reference, model):
    try:
        reference.minimum(model)
    except Separated:
        return True
    return False


def faults(seed):
    """What is wrong with the fits to one problem."""
    problem = dirty_problem(seed)

    @cache
    def reference_on(columns):
        return Reference(*problem[:6], columns=np.array(columns))

    for ending in ENDINGS:
        model, caught = fit(problem, **ending) if ending else default_fit(seed)
        case = f"seed {seed} {ending}"
        reference = reference_on(tuple(model.coef_.any(axis=0) | (np.inf > problem.C)))
        if model.converged_ != (model.gap_ <= model.tol):
            yield f"{case}: converged_ is {model.converged_} at gap_ {model.gap_}"
        if [w.category for w in caught] != [ConvergenceWarning] * (not model.converged_):
            yield f"{case}: warnings {[str(w.message) for w in caught]}"
        if not np.isfinite(np.append(model.coef_, model.intercept_)).all():
            yield f"{case}: coefficients that are not finite"
        elif any("separation" in str(w.message) for w in caught):
            if not (model.gap_ == np.inf and is_separated(reference, model)):
                yield f"{case}: separation where there is a minimum"
        elif model.gap_ != np.inf and not reference.least_gap(model) - SLACK <= model.gap_:
            yield f"{case}: gap_ {model.gap_} below the true {reference.least_gap(model)}"


@pytest.mark.parametrize("first", BATCHES)
def test_the_gap_is_a_bound_and_warnings_are_true(first):
    assert [fault for seed in range(first, first + BATCH) for fault in faults(seed)] == []


def must_converge(problem):
    """With 1e20 in a column, a softmax's minimum often has no float64 coefficients near it."""
    return np.inf > problem.C and not (problem.y.max() > 1 and "huge-fill" in problem.traits)


@pytest.mark.parametrize("n_seeds", [N_QUICK, pytest.param(N_ALL, marks=pytest.mark.slow)])
def test_99_in_100_penalised_problems_converge(n_seeds):
    seeds = [seed for seed in range(n_seeds) if must_converge(dirty_problem(seed))]
    failed = [seed for seed in seeds if not default_fit(seed)[0].converged_]
    assert len(seeds) > 0.8 * n_seeds
    assert len(failed) <= 0.01 * len(seeds), failed
