"""Tell malignant tumours from benign ones, on unscaled data that ships with scikit-learn."""

from statistics import median
from timeit import repeat

import numpy as np
from scipy.special import expit
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import fastlogit


class NumPySGD:
    """The textbook loop: one row at a time, with a fixed step."""

    def fit(self, X, y, step=1e-5, epochs=50):
        rng = np.random.default_rng(0)
        self.coef, self.intercept = np.zeros(X.shape[1]), 0.0
        for _ in range(epochs):
            for i in rng.permutation(len(X)):
                residual = expit(X[i] @ self.coef + self.intercept) - y[i]
                self.coef -= step * residual * X[i]
                self.intercept -= step * residual
        return self

    def predict(self, X):
        return X @ self.coef + self.intercept > 0


X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
models = {
    "NumPy SGD loop": NumPySGD(),
    "scikit-learn SGDClassifier": linear_model.SGDClassifier("log_loss", random_state=0),
    "fastlogit SGDClassifier": fastlogit.SGDClassifier(random_state=0),
    "scikit-learn LogisticRegression": linear_model.LogisticRegression(solver="newton-cholesky"),
    "fastlogit LogisticRegression": fastlogit.LogisticRegression(),
}

config = fastlogit.show_config()
print(f"fastlogit {config['version']}: {config['isa']}, threads: {config['threads']}")
print(f"Breast cancer, {X.shape[1]} raw columns: {len(X_train)} rows, {len(X_test)} held out\n")
print(f"{'':32}{'Hamming loss':>13}{'fit':>12}")
for name, model in models.items():
    seconds = median(repeat(lambda model=model: model.fit(X_train, y_train), number=1, repeat=5))
    loss = fastlogit.hamming_loss(y_test, model.predict(X_test))
    print(f"{name:32}{loss:13.3f}{1000 * seconds:9.1f} ms")
