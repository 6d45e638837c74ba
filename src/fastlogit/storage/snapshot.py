"""An estimator's state as plain values and arrays: what model files and pickles both carry."""

import inspect
from typing import Any

import numpy as np

from fastlogit._kernels.state import State
from fastlogit._version import __version__
from fastlogit.solvers.stream import Stream

FORMAT = 1  # raise it when a stored value changes its meaning, and convert old ones in `restore`
STATE_ARRAYS = "records", "moments", "pivot", "totals"


class NewerFormat(ValueError):
    """The state is sound, as far as is known, but comes from a later release."""


def capture(estimator: object) -> dict[str, Any]:
    """The state, sharing the estimator's arrays."""
    attributes = dict(vars(estimator))
    stream = attributes.pop("_stream", None)
    return {
        "format": FORMAT,
        "written_by": __version__,
        "attributes": attributes,
        "stream": None if stream is None else _capture_stream(stream),
    }


def restore(estimator: object, snapshot: dict[str, Any]) -> None:
    """Fill in a blank estimator. Parameters newer than the snapshot get their defaults."""
    check_format(snapshot)
    attributes = vars(estimator)
    attributes.update(snapshot["attributes"])
    for name, parameter in inspect.signature(type(estimator)).parameters.items():
        if parameter.default is not parameter.empty and not hasattr(estimator, name):
            attributes[name] = parameter.default
    if snapshot["stream"] is not None:
        attributes["_stream"] = _restore_stream(snapshot["stream"])


def check_format(snapshot: dict[str, Any]) -> None:
    number = snapshot.get("format")
    if type(number) is not int or number < 1:
        raise ValueError("The saved state has no format number.")
    if number > FORMAT:
        raise NewerFormat(
            f"The model was saved in format {number} by fastlogit {snapshot.get('written_by')}, "
            f"but fastlogit {__version__} reads formats up to {FORMAT}. Upgrade fastlogit."
        )


def _unpadded(state: State) -> dict[str, Any]:
    """Views of the state's arrays, without the columns that only align the records in memory."""
    arrays = dict(zip(STATE_ARRAYS, state.arrays, strict=True))
    return arrays | {"records": arrays["records"][:, : 3 + 3 * state.n_scores]}


def _capture_stream(stream: Stream) -> dict[str, Any]:
    return _unpadded(stream.state) | {
        "settings": stream.state.settings,
        "seed": stream.seed,
        "total_weights": stream.total_weights,
        "published": stream.model(),  # so predictions never depend on how a release reads the rest
    }


def _restore_stream(saved: dict[str, Any]) -> Stream:
    # Sizes come from an array that is really there, so they cannot ask for much more memory.
    n_records, width = saved["records"].shape
    n_scores, published = width // 3 - 1, saved["published"]
    if n_records < 2 or n_scores < 1:
        raise ValueError("The saved state of SGD is empty.")
    state = State(n_records - 1, n_scores)
    for name, array in _unpadded(state).items():
        if saved[name].shape != array.shape:
            raise ValueError(f"SGD's {name} have shape {saved[name].shape}, not {array.shape}.")
        np.copyto(array, saved[name], where=saved[name].view(np.uint64) != 0)  # spares idle pages
    total_weights = np.array(saved["total_weights"], np.float64)
    counts = np.append(state.totals, total_weights)
    if (
        total_weights.shape not in ((1,), (n_scores,))
        or not np.all((counts >= 0) & (counts < np.inf))
        or not 0 <= saved["seed"] < 2**63
        or (published is not None and published.shape != (n_records, n_scores))
    ):
        raise ValueError("The saved state of SGD contradicts itself.")
    if saved["settings"]:
        state.configure(*saved["settings"])
    return Stream(state, int(saved["seed"]), total_weights, published)
