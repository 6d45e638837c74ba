"""Plain NumPy references for the kernels, awkward forms of arrays, and fresh interpreters."""

import os
import subprocess
import sys

import numpy as np
from hypothesis import strategies as st

FLOATS = [np.float32, np.float64]
TASKS = ["binary", "soft", "multiclass", "multilabel"]
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
lengths = st.integers(1, 70) | st.sampled_from([127, 257, 1025, 2100])


def unaligned(a):
    copy = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    copy[...] = a
    return copy


def read_only(a):
    a = a.copy()
    a.flags.writeable = False
    return a


# Each keeps an array's values and changes how they are stored.
LAYOUTS = {
    "C": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "backwards": lambda a: np.repeat(a[::-1], 3, axis=0)[::-3],
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "read-only": read_only,
}
layouts = st.sampled_from(list(LAYOUTS)).map(LAYOUTS.get)


def draw_labels(rng, task, n_rows, k):
    """Labels for a task, and the shape of their logits."""
    if task == "multiclass":
        return rng.integers(k, size=n_rows), (n_rows, k)
    shape = (n_rows, k) if task == "multilabel" else (n_rows,)
    return rng.random(shape) if task == "soft" else rng.random(shape) < 0.5, shape


def draw_weights(rng, n_rows):
    weights = rng.random(n_rows) * rng.integers(4, size=n_rows)
    weights[0] = 1
    return weights


def plain_softmax(z, axis=-1):
    z = np.asarray(z, float)
    e = np.exp(z - z.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def plain_cross_entropy(y, z, weights=None):
    """The mean loss and its gradient by the logits, in float64."""
    z = np.asarray(z, float)
    share = np.ones(len(z)) if weights is None else np.asarray(weights, float)
    share = share / share.sum()
    if y.shape != z.shape:
        losses = np.logaddexp.reduce(z, axis=1) - z[np.arange(len(z)), y]
        return share @ losses, share[:, None] * (plain_softmax(z) - np.eye(z.shape[1])[y])
    y = y.astype(float)
    if z.ndim == 2:
        share = share[:, None] / z.shape[1]
    losses = y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z)
    return np.sum(share * losses), share * (np.exp(-np.logaddexp(0, -z)) - y)


def assert_close(actual, expected, dtype, scale=1.0):
    tolerance = 100 * float(np.finfo(dtype).eps)
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)


def run_python(*arguments, **environment):
    """The output of a fresh interpreter, which must succeed."""
    paths = [os.path.dirname(__file__), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **environment}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=540
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()
