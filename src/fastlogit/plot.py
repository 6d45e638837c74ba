"""Pictures of a fitted model. They need matplotlib: ``pip install 'fastlogit[plot]'``."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlogit.functions.threshold import sweep_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

__all__ = ["coefficients", "loss_curve", "regularization_path", "threshold_curve"]

# What stays legible on a figure of the default size.
_MAX_CLASSES = 25
_MAX_LEGEND_ENTRIES = 20
_MAX_NAME_LENGTH = 36
_MAX_BACKGROUND_PATHS = 200

_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def loss_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the training loss after each epoch or iteration.

    Parameters
    ----------
    model : fitted estimator, or a pipeline or search that ends in one
    ax : matplotlib Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from fastlogit import SGDClassifier, plot
    >>> model = SGDClassifier(max_iter=5, tol=None).fit([[0], [1], [2], [3]], [0, 1, 0, 1])
    >>> plot.loss_curve(model).get_xlabel()
    'Epoch'
    """
    estimator, _ = _unwrap(model, "loss_curve_")
    losses = estimator.loss_curve_
    ax = _axes(ax)
    ax.plot(np.arange(1, len(losses) + 1), losses, marker="." if len(losses) <= 50 else "")
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set_xlabel("Epoch" if hasattr(estimator, "partial_fit") else "Iteration")
    ax.set_ylabel("Training loss")
    return ax


def coefficients(
    model: Any, *, top: int = 20, feature_names: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the largest coefficients: bars for two classes, a heat map for more.

    Coefficients are in the features' own units, so their sizes compare only if the features
    have like scales. Of more than 25 classes, those with the largest coefficients are shown.

    Parameters
    ----------
    model : fitted estimator, or a pipeline or search that ends in one
    top : int, default=20
        How many features to show. The classes take turns to pick their largest.
    feature_names : array-like of str, optional
        By default the names that the model or its pipeline knows, or else x0, x1, ...
    ax : matplotlib Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from fastlogit import LogisticRegression, plot
    >>> model = LogisticRegression().fit([[0, 1], [1, 1], [2, 1], [3, 1]], [0, 1, 0, 1])
    >>> ax = plot.coefficients(model, feature_names=["links", "constant"])
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['links', 'constant']
    """
    estimator, transformers = _unwrap(model, "coef_")
    coef = np.atleast_2d(estimator.coef_)
    n_classes, n_features = coef.shape
    names = _feature_names(estimator, transformers, feature_names)
    rows = np.sort(_largest(np.abs(coef).max(axis=1), _MAX_CLASSES))
    picks = np.column_stack([_largest(np.abs(coef[row]), top) for row in rows])
    columns = list(dict.fromkeys(picks.ravel().tolist()))[:top]
    shown = coef[rows[:, None], columns]

    ax = _axes(ax, height=max(4.8, 1.5 + 0.2 * len(columns)))
    if n_classes == 1:
        ax.barh(range(len(columns)), shown[0], color=np.where(shown[0] > 0, "C3", "C0").tolist())
        ax.axvline(0, color="0.2", linewidth=0.8)
        ax.set_ylim(len(columns) - 0.4, -0.6)
        favoured = _shorten(estimator.classes_[-1])
        ax.set_xlabel(f"Coefficient (positive favours {favoured})", **_PLAIN_TEXT)
    else:
        limit = np.abs(shown).max() or 1.0
        image = ax.imshow(shown.T, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
        ax.figure.colorbar(image, ax=ax, label="Coefficient")
        classes = [_shorten(estimator.classes_[row]) for row in rows]
        crowded = len(classes) * max(map(len, classes)) > 36
        ax.set_xticks(range(len(rows)), classes, rotation=90 if crowded else 0, **_PLAIN_TEXT)
        ax.set_xlabel("Class" if len(rows) == n_classes else f"{len(rows)} of {n_classes} classes")
    ax.set_yticks(range(len(columns)), [_shorten(names[j]) for j in columns], **_PLAIN_TEXT)
    if len(columns) < n_features:
        ax.set_ylabel(f"{len(columns)} of {n_features:,} features")
    return ax


def threshold_curve(
    y: ArrayLike,
    proba: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    costs: tuple[float, float] = (1.0, 1.0),
    ax: Axes | None = None,
) -> Axes:
    """Draw the Hamming loss of ``proba > t`` against t, and mark the best cut.

    One label also shows the parts due to false positives and false negatives. Several labels
    get a curve each.

    Parameters
    ----------
    y, proba, sample_weight, pos_label, costs
        As for `fastlogit.best_threshold`.
    ax : matplotlib Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from fastlogit import plot
    >>> plot.threshold_curve([0, 1, 0, 1], [0.1, 0.3, 0.4, 0.8]).get_ylabel()
    'Hamming loss'
    """
    sweeps = list(sweep_labels(y, proba, sample_weight, pos_label, costs))
    ax = _axes(ax)
    lines = []
    for number, sweep in enumerate(sweeps):
        scores = sweep.scores.astype(np.float64)
        # Each step starts at a distinct score. The first and last run on into a margin.
        ends = np.flatnonzero(np.diff(scores, append=np.inf))
        low, high = min(scores[0], 0.0), max(scores[-1], 1.0)
        margin = 0.02 * (high - low)
        cuts = np.r_[low - margin, scores[ends], high + margin]
        steps = np.r_[0, ends + 1, len(scores)]
        parts = np.array([sweep.false_positives[steps], sweep.false_negatives[steps]])
        parts /= sweep.total_weight
        losses = parts.sum(axis=0)
        style = _line_style(number) if len(sweeps) > 1 else {}
        (line,) = ax.step(cuts, losses, where="post", zorder=3, **style)
        best = float(sweep.best_cut())
        lines.append(line)
        (dot,) = ax.plot(max(best, cuts[0]), losses.min(), "o", color=line.get_color(), zorder=4)
    if len(sweeps) == 1:
        lines += [ax.step(cuts, part, "--", where="post", linewidth=1)[0] for part in parts]
        best_label = f"Best: {losses.min():.3g} at {best:.4g}"
        _legend(ax, [*lines, dot], ["All errors", "False positives", "False negatives", best_label])
    else:
        names = getattr(y, "columns", [f"Label {j}" for j in range(len(sweeps))])
        _legend(ax, lines, [_shorten(name) for name in names], outside=True)
    ax.set_xlabel("Threshold")
    ax.set_ylabel("Hamming loss" if tuple(costs) == (1, 1) else "Mean cost")
    return ax


def regularization_path(
    cv_model: Any,
    *,
    kind: Literal["coef", "score"] = "coef",
    top: int = 10,
    feature_names: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the coefficients or the validation score against C, and mark the chosen C.

    Parameters
    ----------
    cv_model : fitted LogisticRegressionCV, or a pipeline that ends in one
    kind : {"coef", "score"}, default="coef"
        ``"coef"`` draws the folds' mean coefficients at the chosen ``l1_ratio_``. ``"score"``
        draws the mean score for each l1 ratio, in a band of one standard deviation over folds.
    top : int, default=10
        How many coefficients to colour and name: the largest at the chosen C. The next 200 are
        grey.
    feature_names : array-like of str, optional
        By default the names that the model or its pipeline knows, or else x0, x1, ...
    ax : matplotlib Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from fastlogit import LogisticRegressionCV, plot
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(200, flip_y=0.2, random_state=0)
    >>> plot.regularization_path(LogisticRegressionCV().fit(X, y)).get_xscale()
    'log'
    """
    if kind not in ("coef", "score"):
        raise ValueError(f"kind must be 'coef' or 'score', got {kind!r}.")
    estimator, transformers = _unwrap(cv_model, "coefs_paths_")
    order = np.argsort(estimator.Cs_)
    Cs = np.asarray(estimator.Cs_)[order]
    lines = []
    if kind == "score":
        ax = _axes(ax)
        for number, scores in enumerate(np.swapaxes(estimator.scores_, 0, 1)):
            mean, spread = scores.mean(axis=0)[order], scores.std(axis=0)[order]
            style = _line_style(number)
            lines += ax.plot(Cs, mean, marker=".", **style)
            ax.fill_between(Cs, mean - spread, mean + spread, facecolor=style["color"], alpha=0.2)
        labels = [f"l1_ratio = {ratio or 0:g}" for ratio in estimator.l1_ratios_]
        ax.set_ylabel("Validation score")
    else:
        names = _feature_names(estimator, transformers, feature_names)
        ratio = _nearest([ratio or 0 for ratio in estimator.l1_ratios_], estimator.l1_ratio_ or 0)
        paths = estimator.coefs_paths_[:, ratio, :, :, : len(names)].mean(axis=0)[order]
        multiclass = paths.shape[1] > 1
        paths = paths.reshape(len(Cs), -1)
        # Where the chosen C zeroes coefficients, the weakest penalty ranks them.
        sizes = np.abs(paths[_nearest(Cs, estimator.C_)]) + 1e-12 * np.abs(paths[-1])
        named = _largest(sizes, top)
        others = _largest(sizes, top + _MAX_BACKGROUND_PATHS)[top:]
        ax = _axes(ax)
        labels = []
        for number, index in enumerate(named):
            row, column = divmod(index, len(names))
            lines += ax.plot(Cs, paths[:, index], marker=".", **_line_style(number))
            suffix = f" ({_shorten(estimator.classes_[row])})" if multiclass else ""
            labels.append(_shorten(names[column]) + suffix)
        ax.plot(Cs, paths[:, others], color="0.8", linewidth=0.6, zorder=1)
        ax.set_ylabel("Coefficient")
    chosen = ax.axvline(estimator.C_, color="0.2", linestyle=":", linewidth=1.2)
    _legend(ax, [chosen, *lines], [f"Chosen C = {estimator.C_:.3g}", *labels], kind == "coef")
    ax.set_xscale("log")
    ax.set_xlabel("C (larger is a weaker penalty)")
    return ax


def _axes(ax: Axes | None, height: float | None = None) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "fastlogit.plot needs matplotlib. Install it with: pip install 'fastlogit[plot]'"
        ) from error
    figure, new_axes = pyplot.subplots(layout="constrained")
    if height is not None:
        figure.set_figheight(height)
    return new_axes


def _unwrap(model: Any, attribute: str) -> tuple[Any, list[Any]]:
    """Return the final estimator, which must have `attribute`, and the transformers before it."""
    transformers = []
    while hasattr(model := getattr(model, "best_estimator_", model), "steps"):
        *before, model = (step for _, step in model.steps)
        transformers += [step for step in before if step not in (None, "passthrough")]
    if not hasattr(model, attribute):
        needed = "LogisticRegressionCV" if attribute == "coefs_paths_" else "fastlogit estimator"
        raise ValueError(
            f"This plot reads {attribute}, which the given {type(model).__name__} lacks. "
            f"Pass a {needed} after calling its fit, or a fitted pipeline that ends in one."
        )
    return model, transformers


def _feature_names(estimator: Any, transformers: list[Any], given: Any) -> Sequence[Any]:
    n_features = np.shape(estimator.coef_)[-1]
    if given is not None:
        if np.shape(given) != (n_features,):
            raise ValueError(
                f"feature_names must list one name for each of the model's {n_features} "
                f"features, got shape {np.shape(given)}."
            )
        return list(given)
    names = None
    for step in transformers:
        # A step that cannot name its output leaves the later ones to name theirs afresh.
        try:
            names = step.get_feature_names_out(names)
        except (AttributeError, ValueError):
            names = None
    names = getattr(estimator, "feature_names_in_", names)
    return [f"x{j}" for j in range(n_features)] if names is None else names


def _largest(sizes: NDArray[np.floating], top: int) -> NDArray[np.intp]:
    if not isinstance(top, Integral) or top < 1:
        raise ValueError(f"top must be a positive integer, got {top!r}.")
    return np.argsort(-sizes, kind="stable")[:top]


def _nearest(grid: ArrayLike, value: float) -> int:
    values = np.asarray(grid)
    return int((values == value).argmax() if value in values else np.abs(values - value).argmin())


def _shorten(name: Any) -> str:
    """Fit a name on one line. Both ends stay, since pipelines add to the front of names."""
    text = " ".join(str(name).split())
    half = _MAX_NAME_LENGTH // 2
    return text if len(text) <= _MAX_NAME_LENGTH else f"{text[: half - 1]}\u2026{text[-half:]}"


def _line_style(number: int) -> dict[str, Any]:
    return {"color": f"C{number % 10}", "linestyle": ("-", "--", "-.")[number // 10 % 3]}


def _legend(ax: Axes, lines: list[Line2D], labels: list[str], outside: bool = False) -> None:
    shown = lines[:_MAX_LEGEND_ENTRIES]
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if outside else {}
    title = f"First {len(shown)} of {len(lines)}" if len(shown) < len(lines) else None
    # Labels go in afterwards, because legend() can hide those that start with an underscore.
    legend = ax.legend(shown, [""] * len(shown), title=title, fontsize="small", **place)
    for text, label in zip(legend.get_texts(), labels, strict=False):
        text.set(text=label, **_PLAIN_TEXT)
