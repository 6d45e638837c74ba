"""Draw three losses over a grid of two weights, with the path of SGD on them.

Hamming loss is what counts, but it is flat between its steps, so it gives no direction to follow.
Absolute error is smooth but levels off far from the answer. Cross-entropy is one bowl.
"""

import argparse

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import fastlogit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", help="CSV with a header")
parser.add_argument("columns", nargs=2, help="the names of two numeric columns")
parser.add_argument("label", help="the name of a column with two values")
parser.add_argument("--save", default="losses.png", help="default: %(default)s")
args = parser.parse_args()

table = pd.read_csv(args.file, usecols=[*args.columns, args.label], index_col=False).dropna()
y, classes = pd.factorize(table[args.label], sort=True)
if len(classes) != 2:
    parser.error(f"{args.label} must have two values, but has {len(classes)}")
X = table[args.columns].to_numpy(float)
X = (X - X.mean(axis=0)) / X.std(axis=0)
print(f"{len(X)} complete rows")

# The intercept stays at its best value, which leaves two weights to draw.
best = fastlogit.LogisticRegression().fit(X, y)
intercept, reach = best.intercept_[0], 4 * max(abs(best.coef_).max(), 0.25)
losses = {
    "Hamming loss": lambda logits: fastlogit.hamming_loss(y, logits > 0),
    "Absolute error": lambda logits: fastlogit.absolute_error(y, fastlogit.sigmoid(logits)),
    "Cross-entropy": lambda logits: fastlogit.cross_entropy(y, logits),
}

rng = np.random.default_rng(0)
path = [-0.8 * reach * np.sign(best.coef_[0]) * [1, 0.3]]
for step in np.geomspace(0.2, 0.02, 300) * reach:
    batch = rng.integers(len(X), size=16)
    _, gradient, _ = fastlogit.loss_and_grad(X[batch], y[batch], path[-1], intercept)
    path.append(path[-1] - step * gradient)

grid = np.linspace(-reach, reach, 81)
figure, axes = plt.subplots(1, 3, figsize=(13, 4.2), sharey=True, layout="constrained")
for ax, (name, loss) in zip(axes, losses.items(), strict=True):
    values = np.array([[loss(X @ [a, b] + intercept) for a in grid] for b in grid])
    row, column = np.unravel_index(values.argmin(), values.shape)
    figure.colorbar(ax.contourf(grid, grid, values, levels=20))
    ax.plot(
        *np.transpose(path), "o-", color="tab:orange", markevery=[0], label="SGD on cross-entropy"
    )
    ax.plot(
        grid[column],
        grid[row],
        "w*",
        markersize=13,
        mec="black",
        clip_on=False,
        label="Best of the grid",
    )
    ax.set(title=name, xlabel=f"Weight of {args.columns[0]}")
    print(f"{name}: {loss(X @ path[-1] + intercept):.3f} by SGD, {values.min():.3f} at best")
axes[0].set_ylabel(f"Weight of {args.columns[1]}")
figure.legend(handles=axes[0].lines, loc="outside lower center", ncols=2)
figure.savefig(args.save)
