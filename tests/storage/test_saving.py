"""Model files and pickles: what they keep, and what a bad file or a failed write does.

The files in fixtures/ were written in format 1, and every later release must open them.
Never write them again: add new ones beside them.
"""

import copy
import datetime as dt
import io
import json
import os
import pickle
import signal
import subprocess
import sys
import uuid
import zipfile
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from sklearn import model_selection
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from fastlogit import LogisticRegression, LogisticRegressionCV, SGDClassifier, load
from fastlogit.storage import snapshot

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
X = np.random.default_rng(0).normal(size=(120, 4))
NOISY = X[:, :3] + np.random.default_rng(1).normal(size=(120, 3))
TARGETS = {"binary": (NOISY[:, 0] > 0) * 1, "three": NOISY.argmax(axis=1), "labels": NOISY > 0}
Y = TARGETS["binary"]
ESTIMATORS = [
    LogisticRegression(C=np.inf, multi_class="ovr"),
    LogisticRegressionCV(Cs=[0.1, 1], cv=2),
    SGDClassifier(tol=None, max_iter=2, random_state=0),
]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fastlogit"


@pytest.fixture(params=["file", "pickle", "joblib"])
def reload(request, path):
    def through(model):
        if request.param == "pickle":
            return pickle.loads(pickle.dumps(model))
        if request.param == "joblib":
            joblib.dump(model, path)
            return joblib.load(path, mmap_mode="r")
        return through_file(model, path)

    return through


def through_file(model, path):
    model.save(path)
    return load(path)


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    """Let `change` edit the document and the arrays' bytes, and keep the checksums right."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members.pop("model.json"))
    change(document, members)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in ({"model.json": json.dumps(document)} | members).items():
            archive.writestr(name, content)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_every_attribute_survives(estimator, target, reload):
    frame = pd.DataFrame(X, columns=["a", "é", "名", "\n"])
    model = clone(estimator).fit(frame, TARGETS[target])
    loaded = reload(model)
    assert type(loaded) is type(model)
    assert_equal(loaded.__getstate__(), model.__getstate__())
    assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame), strict=True)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_unfitted_stays_unfitted(estimator, reload):
    loaded = reload(estimator)
    assert vars(loaded) == vars(estimator)
    with pytest.raises(NotFittedError):
        loaded.predict(X)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([2**63, 2**63 + 5], np.uint64),
        np.array([-1, 1], np.float32),
        np.array(["", "späm"]),
        np.array([b"\xff", b"a"]),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
        *(
            np.fromiter(pair, object)
            for pair in [
                ("a\0", "\ud800"),
                (Fraction(1, 3), Fraction(1, 2)),
                (dt.date(2020, 1, 1), dt.date(2021, 1, 1)),
                (dt.datetime(2020, 1, 1, 5), dt.datetime(2021, 1, 1)),
                (dt.time(1), dt.time(2)),
                (dt.timedelta(1), dt.timedelta(2, 3, 4)),
                (Decimal("0.1"), Decimal("0.2")),
                (uuid.UUID(int=1), uuid.UUID(int=2)),
                pd.interval_range(0.0, 2.0),
                pd.period_range("2020", periods=2, freq="M"),
                pd.date_range("2020", periods=2, tz="UTC"),
                pd.to_timedelta([1, 2]),
            ]
        ),
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_labels_keep_their_type(labels, path):
    model = LogisticRegression(class_weight={labels.tolist()[0]: 2}).fit(X, labels[Y])
    loaded = through_file(model, path)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert list(map(type, loaded.classes_)) == list(map(type, model.classes_))
    assert loaded.class_weight == model.class_weight


@pytest.mark.parametrize(
    "parameters",
    [
        {"threshold": -np.inf, "Cs": (1, np.inf), "tol": np.float32(0.1)},
        {"threshold": np.array([0.25, -np.inf]), "penalty": None},
        {"class_weight": {1: 2.0, "1": 3, np.int8(4): np.float64(1), None: 1, (0, 1): 2}},
        {"cv": [(np.arange(3), np.arange(3, 5))]},
        {"cv": model_selection.StratifiedKFold(3, shuffle=True, random_state=4)},
        {"cv": model_selection.RepeatedKFold(n_splits=2, n_repeats=3)},
        {"cv": model_selection.PredefinedSplit([0, 1, -1])},
        {"cv": model_selection.LeaveOneGroupOut()},
    ],
)
def test_parameters_keep_their_type(parameters, path):
    model = LogisticRegressionCV(**parameters)
    assert repr(through_file(model, path).get_params()) == repr(model.get_params())


def test_random_state_goes_on_where_it_was(reload):
    model = SGDClassifier(random_state=np.random.RandomState(3))
    model.random_state.normal()
    assert_array_equal(reload(model).random_state.normal(size=3), model.random_state.normal(size=3))


class OwnFolds(model_selection.KFold):
    pass


@pytest.mark.parametrize(
    ("name", "value"), [("cv", OwnFolds(2)), ("scoring", LogisticRegression.score)]
)
def test_code_is_left_out_aloud_and_pickle_keeps_it(name, value, path):
    model = LogisticRegressionCV(Cs=[1, 2], **{name: value}).fit(X, Y)
    with pytest.warns(UserWarning, match=f"{name} holds .* left out"):
        loaded = through_file(model, path)
    assert_array_equal(loaded.scores_, model.scores_)
    assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match=f"set {name} again"):
        loaded.fit(X, Y)
    assert type(getattr(pickle.loads(pickle.dumps(model)), name)) is type(value)


def test_what_could_not_be_loaded_is_not_saved(path):
    with pytest.raises(TypeError, match="joblib"):
        type("Own", (LogisticRegression,), {})().save(path)
    model = LogisticRegression().fit(X, Y)
    model.classes_ = np.array([object(), object()])
    with pytest.raises(TypeError, match=r"classes_ holds .* object"):
        model.save(path)
    model.coef_ = np.ones((1, 7))
    with pytest.raises(ValueError, match="number of features"):
        model.save(path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    "parameters", [{}, {"learning_rate": "constant"}, {"penalty": "l1", "class_weight": {0: 3}}]
)
@pytest.mark.parametrize("midway", ["nothing", "read", "edit", "fit"])
def test_a_resumed_stream_equals_the_unbroken_one(target, form, parameters, midway, reload):
    rows, y = form(X * (X > -0.5)), TARGETS[target]

    def run(pause):
        model = SGDClassifier(random_state=0, tol=None, max_iter=2, **parameters)
        for start in range(0, 120, 20):
            if start == 60:
                if midway == "fit":
                    model.set_params(early_stopping=True).fit(rows, y)
                    model.set_params(early_stopping=False)
                elif midway == "read":
                    model.predict(rows)
                elif midway == "edit":
                    model.coef_[0, 1] = 5
                model = pause(model)
            model.partial_fit(rows[start : start + 20], y[start : start + 20], np.unique(y))
        return model.coef_.tobytes(), model.intercept_.tobytes(), model.loss_curve_

    assert run(reload) == run(lambda model: model)


def test_saving_leaves_the_model_alone_and_stores_no_padding(path):
    model = SGDClassifier().partial_fit(X, Y, [0, 1])
    before = copy.deepcopy(model.__getstate__())
    loaded = through_file(model, path)
    assert_equal(model.__getstate__(), before)
    assert before["stream"]["records"].shape == (5, 6)
    assert_array_equal(loaded.coef_, model.coef_)


def test_assigned_coefficients_survive(reload):
    model = LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = np.ones((1, 4)), np.zeros(1), ["no", "yes"]
    assert_array_equal(reload(model).predict(X), model.predict(X))


def test_bytes_depend_on_the_model_alone(path, monkeypatch):
    model = LogisticRegression().fit(X, Y)
    loaded = through_file(model, path)
    first = path.read_bytes()
    loaded.intercept_ = loaded.intercept_.astype(">f8")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr("time.time", lambda: 2e9)
        loaded.save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_format_1_files_predict_and_train(name):
    model, expected = load(FIXTURES / name), EXPECTED["models"][name]
    rows = pd.DataFrame(EXPECTED["X"])
    assert_allclose(model.predict_proba(rows), expected["proba"], rtol=1e-10)
    assert model.predict(rows).tolist() == expected["predict"]
    before = model.coef_.copy()
    getattr(model, "partial_fit", model.fit)(rows / 2, expected["y"])
    assert np.isfinite(model.coef_).all()
    assert not np.array_equal(model.coef_, before)


def test_a_parameter_newer_than_the_file_gets_its_default(path):
    LogisticRegression().save(path)
    rewrite(path, lambda document, _: document["attributes"].pop("tol"))
    assert load(path).tol == LogisticRegression().tol


def test_a_newer_format_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(snapshot, "FORMAT", 99)
        LogisticRegression().save(path)
        pickled = pickle.dumps(LogisticRegression())
    for read in (lambda: load(path), lambda: pickle.loads(pickled)):
        with pytest.raises(ValueError, match=r"format 99 .* Upgrade"):
            read()


def test_a_cut_or_flipped_file_is_refused_or_unharmed(path):
    model = SGDClassifier().partial_fit(X, Y, [0, 1])
    model.save(path)
    whole = path.read_bytes()
    for at in range(0, len(whole), 13):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match="is damaged"):
            load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :])
        try:
            loaded = load(path)
        except ValueError:
            continue
        assert_equal(loaded.__getstate__(), model.__getstate__())


def header(descr, shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


@pytest.mark.parametrize(
    "change",
    [
        lambda d, _: d["attributes"].update(n_features_in_=2**31),
        lambda _, m: m.update({"0.npy": header("<f8", (1, 2**31))}),
        lambda _, m: m.update({"0.npy": header("<f8", (2**31, 0))}),
        lambda _, m: m.update({"0.npy": header("<U0", (2**31,))}),
        lambda _, m: m.update({"0.npy": header("|O", (1,)) + pickle.dumps(1).ljust(8)}),
        lambda _, m: m.update({"model.json": "[" * 100_000}),
        lambda d, _: d.update(kind="Pipeline"),
        lambda d, _: d["attributes"].update(predict=1),
        lambda d, _: d["attributes"].update(tol={"print": ["hello"]}),
        lambda d, _: d["attributes"].update(tol={"splitter": ["cross_validate", {"dict": []}]}),
        lambda d, _: d["attributes"].update(tol=[{"array": ["0.npy"]}] * 2),
        lambda d, _: d["attributes"].update(
            tol={"dict": [[i * (2**61 - 1), 0] for i in range(99)]}
        ),
        lambda d, _: d["attributes"].update(_fitted_scheme="other"),
        lambda d, _: d["stream"].update(pivot=d["stream"]["totals"], totals=d["stream"]["pivot"]),
        lambda d, _: d["stream"].update(seed=-1),
        lambda d, _: d["attributes"].update(tol={"objects": [[2**31, 0], []]}),
        lambda d, _: d["attributes"].update(tol={"Decimal": ["1e999999999"]}),
        lambda d, _: d["attributes"].update(tol={"Fraction": ["1e999999999", None]}),
        lambda d, _: d["attributes"].update(tol={"RandomState": [[1] * 624, 10**6, 0, 0.0]}),
    ],
)
def test_false_claims_are_refused(change, path):
    SGDClassifier().partial_fit(X, Y, [0, 1]).save(path)
    rewrite(path, change)
    with pytest.raises(ValueError, match="is damaged"):
        load(path)


def test_compressed_and_pickled_files_are_refused(path):
    LogisticRegression().save(path)
    rewrite(path, lambda *_: None, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        load(path)
    joblib.dump(LogisticRegression(), path)
    with pytest.raises(ValueError, match="pickle or joblib"):
        load(path)


@posix
def test_a_full_disk_leaves_the_earlier_file(path):
    import resource

    LogisticRegression(C=7).save(path)
    model, limits = LogisticRegression().fit(X, Y), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load(path).C == 7
    assert list(path.parent.iterdir()) == [path]


@posix
def test_a_kill_leaves_the_earlier_file(path):
    LogisticRegression(C=7).save(path)
    script = (
        "import os, sys, numpy, fastlogit\n"
        "numpy.lib.format.write_array = lambda *a, **k: os.kill(os.getpid(), 9)\n"
        "fastlogit.LogisticRegression(threshold=numpy.ones(2)).save(sys.argv[1])"
    )
    child = subprocess.run([sys.executable, "-c", script, path], timeout=120)
    assert child.returncode == -signal.SIGKILL
    assert load(path).C == 7


@posix
def test_links_and_permissions_are_kept(path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    LogisticRegression(C=7).save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, load(path).C) == (True, 0o600, 7)


def test_a_bad_path_is_named(path):
    with pytest.raises(FileNotFoundError, match="nested"):
        LogisticRegression().save(path / "nested")
    with pytest.raises(OSError, match="folder"):
        LogisticRegression().save(path.parent)
    with pytest.raises(FileNotFoundError):
        load(path)
