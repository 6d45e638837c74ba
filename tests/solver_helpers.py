"""Fits under a given plan, and checks of fits against the reference."""

from types import SimpleNamespace

import numpy as np
from reference import ACCURACY, Reference
from scipy import sparse

from fastlogit import LogisticRegression
from fastlogit._kernels.penalty import Penalty
from fastlogit.data.problems import build_problems
from fastlogit.data.reading import read_data
from fastlogit.solvers.blas import single_threaded_blas
from fastlogit.solvers.exact import Solver
from fastlogit.solvers.passes import run_together
from fastlogit.solvers.plan import make_plan
from fastlogit.solvers.result import Stop

SLACK = 2 * ACCURACY  # how far the reference's gap may be from the true one
FORMS = {"C": np.ascontiguousarray, "Fortran": np.asfortranarray, "CSR": sparse.csr_array}


def run(rows, problem, penalties, start=None, fit_intercept=True, tol=1e-6, max_iter=1000, **plan):
    """A result for each penalty. Keywords replace parts of the plan; with none, it is the usual."""
    if plan:
        plan = {"dual": False, "thinning": (), "small": False, **plan}

    def planner(shape):
        return make_plan(shape)._replace(**plan)

    solver = Solver(rows, fit_intercept, tol, max_iter, planner=planner)
    penalties = [penalty.times(1 / problem.unit) for penalty in penalties]
    with single_threaded_blas():
        return run_together([solver.solve(problem, penalties, start)])[0]


def rows_and_problem(X, y, weights=None):
    rows, ((problem,),) = build_problems(read_data(X, y, weights), None, "multinomial")
    return rows, problem


def elastic_net(C, l1_ratio=0.0):
    return Penalty(l1_ratio / C, (1 - l1_ratio) / C)


def solve(X, y, weights=None, C=1.0, l1_ratio=0.0, **options):
    return run(*rows_and_problem(X, y, weights), [elastic_net(C, l1_ratio)], **options)[0]


def as_model(theta):
    return SimpleNamespace(coef_=theta[:-1].T, intercept_=theta[-1])


def reference_for(X, y, weights=None, C=1.0, l1_ratio=0.0, fit_intercept=True, columns=None):
    weights = np.ones(len(y)) if weights is None else weights
    return Reference(X, y, weights, C, l1_ratio, fit_intercept, columns)


def solve_proven(X, y, weights=None, C=1.0, l1_ratio=0.0, fit_intercept=True, tol=1e-6, **options):
    """A result that has converged, and whose gap the reference bears out."""
    result = solve(X, y, weights, C, l1_ratio, fit_intercept=fit_intercept, tol=tol, **options)
    assert result.stop is Stop.CONVERGED
    true_gap = reference_for(X, y, weights, C, l1_ratio, fit_intercept).gap(as_model(result.theta))
    assert true_gap - SLACK <= result.gap <= tol
    return result


def assert_proven(model, X, y, weights=None, columns=None):
    """The estimator has converged, and the reference bears out its gap."""
    assert model.converged_
    settings = model.C, model.l1_ratio, model.fit_intercept
    true_gap = reference_for(X, y, weights, *settings, columns).gap(model)
    assert true_gap - SLACK <= model.gap_ <= model.tol


def fit_proven(X, y, weights=None, C=1.0, **parameters):
    model = LogisticRegression(C=C, **parameters).fit(X, y, weights)
    assert_proven(model, X, y, weights)
    return model
