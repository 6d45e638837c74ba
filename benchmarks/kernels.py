"""Each kernel as other libraries spell it. Tensors are made outside the timed calls."""

from collections.abc import Callable
from typing import Any

import numpy as np
from machine import THREADS, optional
from scipy import sparse, special
from sklearn import metrics
from timing import Call

torch, faiss, losses = optional("torch"), optional("faiss"), optional("sklearn._loss")
Calls = dict[str, Call]


def pytorch(call: Callable, *arrays: Any) -> Calls:
    if not torch or not all(a is None or isinstance(a, np.ndarray) for a in arrays):
        return {}
    tensors = [None if array is None else torch.from_numpy(array) for array in arrays]
    return {"PyTorch": lambda: call(*tensors)}


def mean(values: Any, weight: Any) -> Any:
    """The weighted mean of an array or a tensor."""
    return values.mean() if weight is None else values @ weight / weight.sum()


def share(residual: Any, weight: Any) -> Any:
    """Turn the gradient of each row's loss into that of the mean loss."""
    return residual / len(residual) if weight is None else (residual.T * (weight / weight.sum())).T


def sigmoid(x: Any) -> Calls:
    calls = {"NumPy": lambda: 1 / (1 + np.exp(-x)), "SciPy": lambda: special.expit(x)}
    return calls | pytorch(lambda t: t.sigmoid(), x)


def log_sigmoid(x: Any) -> Calls:
    calls = {"NumPy": lambda: -np.logaddexp(0, -x), "SciPy": lambda: special.log_expit(x)}
    return calls | pytorch(lambda t: torch.nn.functional.logsigmoid(t), x)


def softmax(z: np.ndarray) -> Calls:
    def plain() -> np.ndarray:
        e = np.exp(z - z.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    calls = {"NumPy": plain, "SciPy": lambda: special.softmax(z, axis=-1)}
    return calls | pytorch(lambda t: t.softmax(-1), z)


def numpy_loss(y: np.ndarray, z: np.ndarray, weight: Any, gradient: bool = True) -> Any:
    if z.ndim == 1:
        loss = mean(np.logaddexp(0, z) - y * z, weight)
        return (loss, share(1 / (1 + np.exp(-z)) - y, weight)) if gradient else loss
    truth = np.arange(len(y)), y
    z = z - z.max(axis=1, keepdims=True)
    e = np.exp(z)
    total = e.sum(axis=1)
    loss = mean(np.log(total) - z[truth], weight)
    if not gradient:
        return loss
    e /= total[:, None]
    e[truth] -= 1
    return loss, share(e, weight)


def torch_loss(y: Any, z: Any, weight: Any, gradient: bool = True) -> Any:
    """The gradient is written out, which is faster than autograd."""
    functional = torch.nn.functional
    each = functional.binary_cross_entropy_with_logits if z.ndim == 1 else functional.cross_entropy
    loss = mean(each(z, y, reduction="none"), weight)
    if not gradient:
        return loss
    if z.ndim == 1:
        return loss, share(z.sigmoid().sub_(y), weight)
    residual = z.softmax(1)
    residual[torch.arange(len(y)), y] -= 1
    return loss, share(residual, weight)


def cross_entropy(
    y: np.ndarray, z: np.ndarray, weight: Any = None, gradient: bool = False
) -> Calls:
    calls = {"NumPy": lambda: numpy_loss(y, z, weight, gradient)}
    if losses and z.ndim == 1 and z.flags.c_contiguous:
        loss = losses.HalfBinomialLoss()

        def private() -> Any:
            if not gradient:
                return loss(y, z, weight, n_threads=THREADS)
            each, residual = loss.loss_gradient(y, z, n_threads=THREADS)
            return mean(each, weight), share(residual, weight)

        calls["scikit-learn"] = private
    return calls | pytorch(lambda *tensors: torch_loss(*tensors, gradient), y, z, weight)


def loss_and_grad(X: Any, y: np.ndarray, coef: np.ndarray, weight: Any = None) -> Calls:
    def two_passes(loss: Callable, X: Any, y: Any, coef: Any, weight: Any) -> tuple:
        value, residual = loss(y, X @ (coef.T if coef.ndim == 2 else coef), weight)
        return value, X.T @ residual, residual.sum(0)

    name = "SciPy" if sparse.issparse(X) else "NumPy"
    calls = {name: lambda: two_passes(numpy_loss, X, y, coef, weight)}
    return calls | pytorch(lambda *tensors: two_passes(torch_loss, *tensors), X, y, coef, weight)


def absolute_error(y: np.ndarray, proba: np.ndarray, weight: Any = None) -> Calls:
    return {"NumPy": lambda: mean(np.abs(proba - y), weight)}


def hamming_distance(a: np.ndarray, b: np.ndarray) -> Calls:
    return {"NumPy": lambda: np.count_nonzero(a != b)}


def hamming_loss(a: Any, b: Any, weight: Any = None) -> Calls:
    return {"scikit-learn": lambda: metrics.hamming_loss(a, b, sample_weight=weight)}


def pairwise_hamming(A: np.ndarray, B: np.ndarray) -> Calls:
    """A and B hold packed bits."""

    def hammings() -> np.ndarray:
        out = np.empty((len(A), len(B)), np.int32)
        a, b, counts = map(faiss.swig_ptr, (A, B, out))
        faiss.hammings(a, b, len(A), len(B), A.shape[1], counts)
        return out

    calls = {}
    if faiss and A.shape[1] % 8 == 0 and A.flags.c_contiguous:
        calls["faiss"] = hammings
    if not calls or len(A) * B.size < 10**8:
        calls["NumPy"] = lambda: np.bitwise_count(A[:, None] ^ B).sum(axis=2, dtype=np.int32)
    return calls
