"""Python values as JSON and arrays, and back, for a closed list of types.

None, booleans, integers, finite floats, strings and lists are themselves. Anything else is
``{tag: [arguments]}``. A tag picks an entry of `BUILDERS`, so a file cannot name code to run.
"""

import inspect
import math
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from typing import Any
from uuid import UUID

import numpy as np
from sklearn import model_selection

from fastlogit.data.requests import Array

SPLITTERS = {
    name: getattr(model_selection, name)
    for name in (
        "GroupKFold", "GroupShuffleSplit", "KFold", "LeaveOneGroupOut", "LeaveOneOut",
        "LeavePGroupsOut", "LeavePOut", "PredefinedSplit", "RepeatedKFold",
        "RepeatedStratifiedKFold", "ShuffleSplit", "StratifiedGroupKFold", "StratifiedKFold",
        "StratifiedShuffleSplit", "TimeSeriesSplit",
    )
}  # fmt: skip


class Unstorable(TypeError):
    """Only pickle could store the value. The message is the name of its type."""


def encode(value: Any, store: Callable[[Array], str]) -> Any:
    """The JSON form of a value. `store` takes each array and gives it a name."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, list | range):
        return [encode(item, store) for item in value]
    tag, *arguments = _take_apart(value, store)
    return {tag: encode(arguments, store)}


def decode(node: Any, fetch: Callable[[str], Array]) -> Any:
    """The value that `encode` was given. `fetch` returns the array with a name."""
    if isinstance(node, list):
        return [decode(item, fetch) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, arguments),) = node.items()
    return (fetch if tag == "array" else BUILDERS[tag])(*decode(list(arguments), fetch))


def is_plain(dtype: np.dtype[Any]) -> bool:
    """Whether items are a fixed number of bytes that mean the same on every platform."""
    return dtype.kind in "biufmMSU" and dtype.char != "g" and dtype.itemsize > 0


def _portable(value: Any) -> Array:
    array = np.asarray(value, np.float64 if value.dtype.char == "g" else None)
    if not is_plain(array.dtype):
        raise Unstorable(str(array.dtype))
    return array.astype(array.dtype.newbyteorder("<"), copy=False)


def _take_apart(value: Any, store: Callable[[Array], str]) -> tuple[Any, ...]:
    pandas, kind = sys.modules.get("pandas"), type(value)
    match value:
        case bytes():
            return "bytes", value.hex()
        case np.generic():
            array = _portable(value)
            return "scalar", array.dtype.str, array.tobytes().hex()
        case float():
            return "float", repr(float(value))
        case np.ndarray() if value.dtype.kind in "OT":
            return "objects", list(value.shape), value.ravel().tolist()
        case np.ndarray():
            return "array", store(_portable(value))
        case tuple():
            return "tuple", *value
        case Mapping():
            return "dict", *map(list, value.items())
        case np.random.RandomState() if "MT19937" in str(value):
            return "RandomState", *tuple(value.get_state())[1:]
        case _ if pandas and kind is pandas.Interval:
            return "Interval", value.left, value.right, value.closed
        case _ if pandas and kind is pandas.Period:
            return "Period", value.ordinal, value.freqstr
        case _ if pandas and kind is pandas.Timestamp:
            return "Timestamp", value.isoformat()
        case _ if pandas and kind is pandas.Timedelta:
            return "Timedelta", value.to_timedelta64()
        case _ if kind in (date, datetime, time):
            return kind.__name__, value.isoformat()
        case timedelta():
            return "timedelta", value.days, value.seconds, value.microseconds
        case _ if kind in (Decimal, UUID):
            return kind.__name__, str(value)
        case Fraction():
            return "Fraction", value.numerator, value.denominator
        case _ if kind in SPLITTERS.values():
            given = vars(value) | getattr(value, "cvargs", {})
            names = inspect.signature(kind).parameters
            return "splitter", kind.__name__, {name: given[name] for name in names}
        case _ if hasattr(value, "__array__"):  # such as a Series
            return _take_apart(np.asarray(value), store)
    raise Unstorable(kind.__name__)


def _scalar(code: str, digits: str) -> Any:
    if not is_plain(dtype := np.dtype(code)):
        raise ValueError(f"A scalar has type {dtype}.")
    return np.frombuffer(bytes.fromhex(digits), dtype)[0]


def _objects(shape: list[int], items: list[Any]) -> Array:
    if not isinstance(items, list) or max(shape, default=0) > len(items):
        raise ValueError(f"An array of objects claims shape {shape}.")
    return np.fromiter(items, object, len(items)).reshape(shape)


def _decimal(text: str) -> Decimal:
    if abs((number := Decimal(text)).adjusted()) > 4300:  # Python's own limit on reading integers
        raise ValueError("A Decimal has too many digits.")
    return number


def _dict(*pairs: Any) -> dict[Any, Any]:
    if len(pairs) > 2 * len({hash(key) for key, _ in pairs}) + 8:  # it would take quadratic time
        raise ValueError("The keys of a dict collide.")
    return dict(pairs)


def _random_state(key: Array, position: int, has_gauss: int, gauss: float) -> Any:
    if not 0 <= position <= 624:  # NumPy would read past the key
        raise ValueError(f"A RandomState is at position {position} of 624.")
    generator = np.random.RandomState(0)
    generator.set_state(("MT19937", key, position, has_gauss, gauss))
    return generator


BUILDERS: dict[str, Callable[..., Any]] = {
    "bytes": bytes.fromhex,
    "scalar": _scalar,
    "float": float,
    "objects": _objects,
    "tuple": lambda *items: items,
    "dict": _dict,
    "RandomState": _random_state,
    "Interval": lambda left, right, closed: import_module("pandas").Interval(left, right, closed),
    "Period": lambda ordinal, freq: import_module("pandas").Period(ordinal=ordinal, freq=freq),
    "Timestamp": lambda text: import_module("pandas").Timestamp(text),
    "Timedelta": lambda length: import_module("pandas").Timedelta(length),
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": timedelta,
    "Decimal": _decimal,
    "UUID": UUID,
    "Fraction": lambda numerator, denominator: Fraction(int(numerator), int(denominator)),
    "splitter": lambda name, arguments: SPLITTERS[name](**arguments),
}
