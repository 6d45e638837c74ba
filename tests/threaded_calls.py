"""Every kernel, on inputs that are large enough to be shared among threads."""

import hashlib
import pickle
from functools import cache

import numpy as np
from scipy import sparse
from threaded_teams import watch

import fastlogit as fl


@cache
def calls():
    rng = np.random.default_rng(0)
    n = 8003
    weights, bits = rng.random(n), rng.integers(256, size=(n, 97), dtype=np.uint8)
    made = {
        "hamming_distance": (fl.hamming_distance, (bits, bits[::-1].copy()), {"packed": True}),
        "hamming_loss": (fl.hamming_loss, (bits > 99, bits > 9), {"sample_weight": weights}),
        "pairwise_hamming": (fl.pairwise_hamming, (bits[:300], bits[:700]), {"packed": True}),
    }
    weighted = {"sample_weight": weights}
    for dtype in (np.float32, np.float64):
        z = rng.normal(size=(n, 37)).astype(dtype)
        soft, classes = rng.random(z.shape), rng.integers(37, size=n)
        typed = {
            "sigmoid": (fl.sigmoid, (z,), {}),
            "log_sigmoid": (fl.log_sigmoid, (z,), {}),
            "softmax": (fl.softmax, (z,), {}),
            "softmax down": (fl.softmax, (z, 0), {}),
            "binary": (fl.cross_entropy_grad, (soft, z), {}),
            "multiclass": (fl.cross_entropy_grad, (classes, z), weighted),
            "absolute_error": (fl.absolute_error, (soft, fl.sigmoid(z)), weighted),
        }
        matrices = {"C": z, "fortran": np.asfortranarray(z)}
        for width in (50, 9000, 60_001):
            parts = z.ravel(), rng.integers(width, size=z.size), 37 * np.arange(n + 1)
            matrices[f"CSR {width}"] = sparse.csr_array(parts, shape=(n, width))
        for name, X in matrices.items():
            for k in (1, 3, 11):
                coef = rng.normal(size=(k, X.shape[1])).astype(dtype)
                typed[f"{name} {k}"] = fl.loss_and_grad, (X, classes % max(k, 2), coef), weighted
        made |= {f"{name} {dtype.__name__}": call for name, call in typed.items()}
    return made


def outcomes():
    """For each call, a hash of its result's bits, and whether threads shared its work."""
    found = {}
    for name, (function, arguments, options) in calls().items():
        result, shared = watch(function, *arguments, **options)
        found[name] = hashlib.sha256(pickle.dumps(result)).hexdigest(), shared
    return found
