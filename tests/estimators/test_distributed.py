"""Dask collections give what the same data gives in memory, locally and on a cluster."""

import os
import pickle
import runpy
import sys
from functools import partial
from pathlib import Path

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import dask.multiprocessing
import dask.threaded
import numpy as np
import pandas as pd
import pytest
from dask.local import get_async, synchronous_executor
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, csr_matrix, random_array
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.metrics import log_loss

import fastlogit
from fastlogit import LogisticRegression, SGDClassifier
from fastlogit.data import pools
from fastlogit.data.reading import read_data

rng = np.random.default_rng(0)
N, CHUNKS = 3000, (700, 0, 1, 1299, 1000)
X = rng.normal(size=(N, 6)) * (rng.random((N, 6)) < 0.7)
SCORES = X @ rng.normal(size=(6, 3)) + rng.gumbel(size=(N, 3))
ORDER = np.argsort(SCORES.argmax(axis=1), kind="stable")
X, SCORES = X[ORDER], SCORES[ORDER]  # sorted by label, so blocks hold a single class
Y3 = SCORES.argmax(axis=1)
Y = (Y3 > 0).astype(int)
WEIGHTS = rng.integers(0, 4, N) * (np.arange(N) != 700)  # one block weighs nothing
FRAME = pd.DataFrame(X, columns=list("abcdef"))


def lazy(values, rows=CHUNKS):
    return da.from_array(values, (rows, *values.shape[1:]))


def assert_same_fit(model, remote_data, data):
    ours, theirs = clone(model).fit(*remote_data), clone(model).fit(*data)
    assert_array_equal(ours.classes_, theirs.classes_, strict=True)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    return ours


@pytest.fixture(scope="module")
def cluster():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",  # with None, a server still takes port 8787
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    with cluster.as_current(), dask.config.set(scheduler="distributed"):
        yield cluster


@pytest.fixture(params=["local", "cluster"])
def anywhere(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


@pytest.mark.parametrize(
    ("options", "y", "form"),
    [
        ({}, Y, np.asarray),
        ({"l1_ratio": 1.0, "C": 0.01}, Y, csr_array),
        ({"class_weight": "balanced"}, Y3, np.asarray),
        ({"multi_class": "ovr"}, Y3, csr_array),
        ({}, SCORES > 0.5, np.asarray),
    ],
    ids=["binary", "l1", "multinomial", "ovr", "multilabel"],
)
def test_the_optimum_is_that_in_memory(anywhere, options, y, form):
    data = lazy(X).map_blocks(form), lazy(y, 900), lazy(WEIGHTS, 1100)
    assert_same_fit(LogisticRegression(**options), data, (X, y, WEIGHTS))


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_wide_sparse_rows_reach_the_optimum(l1_ratio):
    wide = random_array((N, 7000), density=0.002, random_state=0, format="csr")
    blocks = da.from_array(
        csr_matrix(wide), (1000, 4000), asarray=False
    )  # old Dask joins no arrays
    model = LogisticRegression(l1_ratio=l1_ratio, C=2.0, tol=1e-12)
    assert_same_fit(model, (blocks, Y), (wide, Y))


@pytest.mark.parametrize("value", [0.0, 1e8, np.nan])
def test_a_row_that_a_sample_of_many_misses_still_counts(value):
    rng = np.random.default_rng(0)
    many = rng.normal(size=(70_000, 6))
    y = many[:, 0] + rng.logistic(size=len(many)) > 0
    many[1000, 1] = value
    if np.isnan(value):
        with pytest.raises(ValueError, match="NaN at row 1000, column 1"):
            LogisticRegression().fit(lazy(many, 30_000), y)
    else:
        ours, theirs = (LogisticRegression().fit(data, y) for data in (lazy(many, 30_000), many))
        assert ours.loss_curve_[-1] == pytest.approx(theirs.loss_curve_[-1], rel=1e-6)


def test_data_too_large_to_keep_gives_the_same_bits(monkeypatch):
    kept = LogisticRegression().fit(lazy(X), lazy(Y))
    monkeypatch.setattr(pools, "KEPT_BYTES", 0)
    assert_array_equal(LogisticRegression().fit(lazy(X), lazy(Y)).coef_, kept.coef_)


def pack(value):
    buffers = []
    return cloudpickle.dumps(value, 5, buffers.append), [bytes(b.raw()) for b in buffers]


def unpack_at_odd_addresses(message):
    return pickle.loads(message[0], buffers=[memoryview(bytearray(1) + b)[1:] for b in message[1]])


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("chunks", [20_000, 60_000], ids=["three blocks", "one block"])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        LogisticRegression(l1_ratio=1.0),
        SGDClassifier(max_iter=2, tol=None, random_state=0),
    ],
    ids=["exact", "l1", "sgd"],
)
def test_arrays_may_arrive_at_any_address(model, chunks, form):
    """Every task, input and result travels, as any may on a cluster."""
    wire = partial(
        get_async, synchronous_executor.submit, 1, dumps=pack, loads=unpack_at_odd_addresses
    )
    many, y, weights = np.tile(X, (20, 1)), np.tile(Y3, 20), np.tile(WEIGHTS / 2, 20)
    data = lazy(many, chunks).map_blocks(form), lazy(y, chunks), weights

    def outputs():
        fitted = clone(model).fit(*data)
        return fitted.coef_, fitted.predict_proba(data[0]).compute(), fitted.score(*data)

    wanted = outputs()
    with dask.config.set(scheduler=lambda graph, keys, **_: wire(graph, keys)):
        for ours, theirs in zip(outputs(), wanted, strict=True):
            assert_array_equal(ours, theirs)


def test_split_columns_and_unknown_lengths_are_taken():
    keep = X[:, 0] < 1
    data = da.from_array(X, (800, 4))[lazy(keep, 800)], lazy(Y, 500)[lazy(keep, 500)], 2.0
    model = assert_same_fit(LogisticRegression(), data, (X[keep], Y[keep], 2.0))
    assert_array_equal(model.predict(data[0]).compute(), model.predict(X[keep]))


def test_frames_keep_their_names_and_labels(anywhere):
    table = FRAME.assign(y=np.array(["ham", "spam", "eggs"])[Y3], w=WEIGHTS)[700:]
    frame = dd.from_pandas(FRAME.assign(y=table.y, w=table.w), npartitions=5).dropna()
    data, local = ((t[list("abcdef")], t.y, t.w) for t in (frame, table))
    model = assert_same_fit(LogisticRegression(), data, local)
    assert model.feature_names_in_.tolist() == list("abcdef")
    assert_array_equal(model.predict(data[0]).compute(), model.predict(local[0]))
    assert model.score(*data) == pytest.approx(model.score(*local))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("fedcba")])


@pytest.mark.parametrize("y", [Y > 0, 2.0 * Y - 1, np.array(["no", "yes"])[Y], Y.astype(object)])
def test_labels_come_back_in_their_type(y):
    assert_same_fit(LogisticRegression(), (lazy(X), lazy(y, 800)), (X, y))


def test_a_column_of_labels_warns_and_counts_as_a_vector():
    with pytest.warns(DataConversionWarning):
        assert_same_fit(LogisticRegression(), (lazy(X), lazy(Y[:, None])), (X, Y))


def spoiled(values, value):
    values = values.astype(type(value) if isinstance(value, float) else object)
    values[2345] = value
    return values


@pytest.mark.parametrize(
    "data",
    [
        (spoiled(X, np.nan), Y, None),
        (X, spoiled(Y, np.inf), None),
        (X, spoiled(Y, None), None),
        (X, spoiled(Y, 0.5), None),
        (X, spoiled(SCORES > 0, 2.0), None),
        (X, 0 * Y, None),
        (X, Y[1:], None),
        (X, None, None),
        (X, Y, spoiled(WEIGHTS, -1.0)),
        (X, Y, 0 * WEIGHTS),
        (X, Y, WEIGHTS[1:]),
        (X[:0], Y[:0], None),
    ],
)
def test_errors_are_those_in_memory(data):
    with pytest.raises(ValueError, match=r"\w") as wanted:
        LogisticRegression().fit(*data)
    with pytest.raises(ValueError, match=r"\w") as found:
        LogisticRegression().fit(*(part if part is None else lazy(part, 700) for part in data))
    assert str(found.value) == str(wanted.value)


def test_bad_values_are_located_from_any_scheduler(anywhere):
    bad, model = lazy(spoiled(X, np.nan)), LogisticRegression().fit(X, Y)
    with pytest.raises(ValueError, match="NaN at row 2345, column 0"):
        SGDClassifier().fit(bad, Y)
    with pytest.raises(ValueError, match="NaN at row 2345, column 0"):
        model.predict(bad).compute()
    with pytest.raises(ValueError, match="NaN at row 345 of block 4"):
        model.predict(bad[lazy(Y >= 0)]).compute()


def test_collections_that_are_not_rows_of_one_kind_are_refused():
    mixed = lazy(X).map_blocks(lambda x: csr_array(x) if len(x) == 1000 else x, meta=X[:0])
    with pytest.raises(ValueError, match="both dense and sparse"):
        LogisticRegression().fit(mixed, Y)
    with pytest.raises(ValueError, match="from_delayed"):
        LogisticRegression().fit(lazy(X), lazy(Y).sum())
    with pytest.raises(ValueError, match="Expected 2D array"):
        LogisticRegression().fit(lazy(X[:, 0]), Y)


@pytest.mark.parametrize("y", [Y, Y3, SCORES > 0.5], ids=["binary", "three", "multilabel"])
def test_predictions_are_those_in_memory(y):
    model = LogisticRegression().fit(X, y)
    for method in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
        found, wanted = getattr(model, method)(lazy(X)), getattr(model, method)(X)
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(found.compute(), wanted, rtol=1e-12)
    weights = WEIGHTS * (np.arange(N) > 700)
    assert model.score(lazy(X), lazy(y, 900), weights) == pytest.approx(model.score(X, y, weights))


def test_predictions_are_lazy_and_come_from_the_model_as_it_was():
    model, reads = SGDClassifier(random_state=0).fit(X, Y), []
    wanted = model.predict_proba(X)
    found = model.predict_proba(lazy(X).map_blocks(lambda x: reads.append(1) or x, meta=X[:0]))
    assert not reads
    model.coef_[:] = 0
    assert_allclose(found.compute(), wanted)
    with pytest.raises(ValueError, match="5 features"):
        model.predict(lazy(X[:, 1:]))
    with pytest.raises(NotFittedError):
        SGDClassifier().predict(lazy(X))


def sgd_gap(X, y, chunks, **options):
    def objective(model):
        return log_loss(y, model.predict_proba(X)) + 1e-4 / 2 * np.sum(model.coef_**2)

    model = SGDClassifier(random_state=0, **options).fit(lazy(X, chunks), lazy(y, chunks))
    return objective(model) / objective(LogisticRegression(C=1e4 / len(y)).fit(X, y)) - 1


@pytest.mark.parametrize("by_label", [False, True], ids=["mixed", "sorted"])
def test_sgd_ends_within_one_percent(anywhere, by_label):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200_000, 4)).astype(np.float32)
    y = X @ [1, -1, 0.5, 0] + rng.logistic(size=len(X)) > 1
    order = np.argsort(y, kind="stable") if by_label else slice(None)
    assert sgd_gap(X[order], y[order], 50_000, n_iter_no_change=2) < 0.01


def test_sgd_takes_many_classes_and_stops_early():
    assert sgd_gap(X, Y3, CHUNKS, early_stopping=True, n_iter_no_change=2) < 0.01


def test_blocks_stay_on_their_workers(client):
    workers = sorted(client.nthreads())
    block = np.random.default_rng(2).normal(size=(100_000, 10))
    y = np.tile(block[:, 0] > np.roll(block[:, 1], 1), 4)

    def received(dask_worker):
        return sum(entry["total"] for entry in dask_worker.transfer_incoming_log)

    def moved_by_fits():
        futures = [client.scatter(block + i, workers=workers[i % 2], hash=False) for i in range(4)]
        blocks = da.concatenate([da.from_delayed(f, block.shape, float) for f in futures])
        before = sum(client.run(received).values())
        LogisticRegression().fit(blocks, y)
        SGDClassifier(max_iter=1, tol=None).fit(blocks, y)
        return sum(client.run(received).values()) - before

    # Now and then the scheduler chooses to move a block, away from a worker that seems busy.
    assert any(moved_by_fits() < block.nbytes / 10 for _ in range(3))


def test_fits_that_are_themselves_tasks_leave_threads_for_their_blocks(client):
    def fit(C, X=X, y=Y):
        return LogisticRegression(C=C).fit(da.from_array(X, (1000, -1)), y).coef_

    for C, future in zip([1, 2], client.map(fit, [1, 2]), strict=True):
        assert_allclose(future.result(120), LogisticRegression(C=C).fit(X, Y).coef_, atol=1e-4)


def test_the_process_scheduler_starts_its_processes_once(monkeypatch):
    monkeypatch.delattr(dask.multiprocessing, "ProcessPoolExecutor")
    with dask.config.set(scheduler="processes", num_workers=1):
        assert_same_fit(LogisticRegression(), (lazy(X), Y), (X, Y))


def test_n_jobs_caps_the_tasks_on_a_worker(client, monkeypatch):
    four_each = dict.fromkeys(client.nthreads(), 4)
    monkeypatch.setattr(client, "nthreads", lambda: four_each)
    rows = read_data(lazy(X, 150), Y, None, n_jobs=1).rows
    assert len(rows.pool.lanes(rows._shards)) <= 2


@pytest.mark.parametrize(
    "model",
    [LogisticRegression(), SGDClassifier(max_iter=2, tol=None, random_state=0)],
    ids=["exact", "sgd"],
)
def test_a_worker_killed_mid_fit_changes_no_bit(client, monkeypatch, tmp_path, model):
    order = np.random.default_rng(3).permutation(N)
    data = lazy(X[order], 400), lazy(Y3[order], 700)
    with dask.config.set(scheduler=dask.threaded.get):
        wanted = clone(model).fit(*data)
    run, rounds, mark = pools.Cluster.run, [], tmp_path / "killed"

    def die_once(*_):
        if not mark.exists():
            mark.touch()
            os._exit(1)

    def run_and_kill(pool, tasks, keys):
        """The fifth round also has a task that ends a worker which holds a block."""
        rounds.append(None)
        if len(rounds) != 5:
            return run(pool, tasks, keys)
        killer = pools.new_task(die_once, *map(pools.TaskRef, tasks[-1].dependencies))
        return run(pool, [*tasks, killer], [*keys, killer.key])[:-1]

    monkeypatch.setattr(pools.Cluster, "run", run_and_kill)
    client.wait_for_workers(2, timeout=120)
    found = clone(model).fit(*data)
    assert mark.exists()
    assert_array_equal(found.coef_, wanted.coef_)
    assert_array_equal(found.intercept_, wanted.intercept_)
    client.wait_for_workers(2, timeout=120)


def test_the_parquet_example_learns_both_ways(tmp_path, monkeypatch, capsys):
    table = FRAME.assign(label=np.array(["ham", "spam"])[Y]).sample(frac=1, random_state=0)
    for i in range(3):
        table[i::3].to_parquet(tmp_path / f"{i}.parquet")
    script = Path(__file__).parents[2] / "examples" / "parquet.py"
    monkeypatch.setattr(sys, "argv", [script.name, str(tmp_path)])
    runpy.run_path(str(script), run_name="__main__")
    output = capsys.readouterr().out
    accuracies = [float(line.split()[-1]) for line in output.splitlines()]
    assert accuracies == pytest.approx([LogisticRegression().fit(X, Y).score(X, Y)] * 2, abs=0.02)


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: fastlogit.loss_and_grad(X, y, np.zeros(X.shape[1])),
        lambda X, y: fastlogit.softmax(X),
        lambda X, y: fastlogit.pairwise_hamming(X),
        lambda X, y: fastlogit.cross_entropy(y, X[:, 0]),
        lambda X, y: fastlogit.hamming_loss(y, y),
        lambda X, y: fastlogit.best_threshold(y, X[:, 0]),
        lambda X, y: LogisticRegression().fit(X, y).score(X.compute(), y),
    ],
)
def test_calls_that_work_in_memory_refuse_to_gather(call):
    with pytest.raises(ValueError, match="Dask collection"):
        call(da.from_array(X, (500, -1)), da.from_array(Y, 500))
