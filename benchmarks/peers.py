"""Other libraries' solvers, each posed the same objective as ``fit(X, y, spec, tol)``."""

from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import joblib
import numpy as np
from machine import THREADS, version
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from threadpoolctl import ThreadpoolController
from workloads import SPECS, Spec, load

MAX_ITER = 100_000  # only the tolerance stops a peer


class Peer(NamedTuple):
    name: str
    package: str
    fit: Callable[[Any, Any, Spec, float], Any]
    warm_up_tol: float = 0.1  # tight enough to run any code that compiles on first use


def fit_in_parallel(model: Any, X: Any, y: Any) -> Any:
    """Give each joblib worker one thread: with OMP_NUM_THREADS each, they crowd the cores."""
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        return model.fit(X, y)


def scikit_learn(
    X: Any, y: Any, spec: Spec, tol: float, n_jobs: int = 1, cls: type = LogisticRegression, **more
) -> Any:
    model = cls(
        C=spec.C, l1_ratio=spec.l1_ratio, tol=tol, max_iter=MAX_ITER, random_state=0, **more
    )
    if spec.task == "ovr":
        return fit_in_parallel(OneVsRestClassifier(model, n_jobs=n_jobs), X, y)
    return model.fit(X, y)


def intelex(X: Any, y: Any, spec: Spec, tol: float, solver: str) -> Any:
    from sklearnex.linear_model import LogisticRegression

    return scikit_learn(
        X, y, spec, tol, cls=partial(LogisticRegression, n_jobs=THREADS), solver=solver
    )


def glum(X: Any, y: Any, spec: Spec, tol: float, solver: str) -> Any:
    from glum import GeneralizedLinearRegressor

    options = {"alpha": 1 / (spec.C * len(y)), "l1_ratio": 0, "max_iter": MAX_ITER}
    model = GeneralizedLinearRegressor(
        family="binomial", solver=solver, gradient_tol=tol, **options
    )
    return model.fit(X, y)


@cache
def openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def snap_ml(X: Any, y: Any, spec: Spec, tol: float, dual: bool, n_jobs: int) -> Any:
    from snapml import LogisticRegression

    options = {"penalty": "l1" if spec.l1_ratio else "l2", "dual": dual, "n_jobs": n_jobs}
    options |= {"fit_intercept": True, "max_iter": MAX_ITER}
    try:
        return LogisticRegression(regularizer=1 / spec.C, tol=tol, **options).fit(X, y)
    finally:  # it leaves OpenMP at n_jobs threads, for whoever comes next
        openmp().limit(limits=THREADS)


def cyanure(X: Any, y: Any, spec: Spec, tol: float) -> Any:
    from cyanure.estimators import Classifier

    options = {"loss": "logistic" if spec.task == "binary" else "multiclass-logistic"}
    options |= {"penalty": "l1" if spec.l1_ratio else "l2", "lambda_1": 1 / (spec.C * len(y))}
    model = Classifier(tol=tol, max_iter=5000, n_threads=THREADS, verbose=False, **options)
    model.fit(X, y)
    return SimpleNamespace(coef_=model.coef_.T, intercept_=np.ravel(model.intercept_))


def skglm(X: Any, y: Any, spec: Spec, tol: float) -> Any:
    from skglm import SparseLogisticRegression

    model = SparseLogisticRegression(alpha=1 / (spec.C * len(y)), tol=tol, max_iter=1000).fit(X, y)
    return SimpleNamespace(coef_=model.coef_, intercept_=np.ravel(model.intercept_))


def liblinear_multicore(X: Any, y: Any, spec: Spec, tol: float) -> Any:
    from liblinear.liblinearutil import train

    options = f"-s {6 if spec.l1_ratio else 0} -c {spec.C} -e {tol} -B 1 -R -m {THREADS} -q"
    model = train(2 * y - 1, sparse.csr_matrix(X), options)
    weights = np.ctypeslib.as_array(model.w, (X.shape[1] + 1,)) * model.get_labels()[0]
    return SimpleNamespace(coef_=weights[:-1], intercept_=weights[-1])


def torch_lbfgs(X: Any, y: Any, spec: Spec, tol: float) -> Any:
    import torch

    rows, labels = torch.from_numpy(X), torch.from_numpy(y)
    coef = torch.zeros(y.max() + 1, X.shape[1], dtype=rows.dtype, requires_grad=True)
    intercept = torch.zeros(len(coef), dtype=rows.dtype, requires_grad=True)
    options = {"tolerance_grad": tol, "tolerance_change": 0, "line_search_fn": "strong_wolfe"}
    optimiser = torch.optim.LBFGS([coef, intercept], max_iter=MAX_ITER, history_size=20, **options)

    def closure() -> Any:
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(torch.addmm(intercept, rows, coef.T), labels)
        loss = loss + coef.square().sum() / (2 * spec.C * len(y))
        loss.backward()
        return loss

    optimiser.step(closure)
    return SimpleNamespace(coef_=coef.detach().numpy(), intercept_=intercept.detach().numpy())


def dask_ml(X: Any, y: Any, spec: Spec, tol: float, solver: str) -> Any:
    from dask_ml.linear_model import LogisticRegression

    if solver == "lbfgs":
        tol *= len(y)  # its tolerance bounds the gradient of the summed loss
    more = {"abstol": tol / 100, "reltol": tol} if solver == "admm" else None
    options = {"solver": solver, "solver_kwargs": more, "max_iter": MAX_ITER}
    return LogisticRegression(C=spec.C, tol=tol, **options).fit(X, y)


def peer(name: str, package: str, fit: Callable, **options: Any) -> Peer:
    return Peer(name, package, partial(fit, **options))


def scikit_learn_peers(spec: Spec, narrow: bool) -> list[Peer]:
    solvers = ["saga"] if spec.l1_ratio else ["newton-cg", "lbfgs", "saga", "sag"]
    options = {name: {"solver": name} for name in ["newton-cholesky"] * narrow + solvers}
    if spec.task != "multinomial":
        # liblinear penalises the intercept; a larger constant column trades speed for less bias.
        for scaling in (1, 10):
            primal = {"solver": "liblinear", "intercept_scaling": scaling}
            options[f"liblinear, bias {scaling}"] = primal
            if not spec.l1_ratio:
                options[f"liblinear dual, bias {scaling}"] = primal | {"dual": True}
    if spec.task == "ovr":
        options |= {f"{name}, parallel": o | {"n_jobs": THREADS} for name, o in options.items()}
    return [peer(name, "scikit-learn", scikit_learn, **o) for name, o in options.items()]


def candidates(name: str) -> list[Peer]:
    """Return the installed peers that can pose this workload, the likely winner first."""
    spec, X = SPECS[name], load(name).X
    narrow = X.shape[1] <= 1000 and spec.task != "multinomial"  # a Hessian is affordable
    found = scikit_learn_peers(spec, narrow)
    if spec.task == "binary":
        multicore = peer("LIBLINEAR multicore", "liblinear-multicore", liblinear_multicore)
        found.insert(0 if sparse.issparse(X) and not narrow else len(found), multicore)
        for form in ["primal"] if spec.l1_ratio else ["dual", "primal"]:
            for n_jobs in sorted({THREADS, 1}):
                options = {"dual": form == "dual", "n_jobs": n_jobs}
                found.append(peer(f"Snap ML {form}, n_jobs={n_jobs}", "snapml", snap_ml, **options))
        if spec.l1_ratio:
            found.append(Peer("skglm", "skglm", skglm, warm_up_tol=1e-6))
        elif narrow:
            found += [peer(f"glum {s}", "glum", glum, solver=s) for s in ("irls-ls", "lbfgs")]
    if spec.task != "ovr":
        found.append(Peer("cyanure", "cyanure", cyanure))
        for solver in [] if spec.l1_ratio else ["lbfgs", "newton-cg"]:
            found.append(peer(f"intelex {solver}", "scikit-learn-intelex", intelex, solver=solver))
    if spec.task == "multinomial" and not sparse.issparse(X):
        found.append(Peer("PyTorch L-BFGS", "torch", torch_lbfgs))
    if spec.l1_ratio:
        found.sort(key=lambda p: p.name != "liblinear, bias 10")
    if name == "classes1000":
        found = [p for p in found if p.name in ("newton-cg", "lbfgs", "PyTorch L-BFGS")]
    if name == "cluster":
        solvers = ["lbfgs", "newton", "admm", "proximal_grad"]
        found = [peer(f"dask-ml {s}", "dask-ml", dask_ml, solver=s) for s in solvers]
    return [p for p in found if version(p.package)]
