"""Remote rows answer as one block does, wherever their blocks are."""

import pickle
import weakref
from functools import partial

import dask.threaded
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from fastlogit._kernels.runtime import limit_threads, max_threads
from fastlogit._kernels.state import State
from fastlogit.data import pools, remote
from fastlogit.data.block import Block
from fastlogit.data.requests import Position, Precision, Targets

X = np.random.default_rng(0).normal(size=(600, 4))
Y = (X[:, 0] > 0).astype(np.uint8)


def spread(edges, X=X, y=Y, n_bytes=0, make=remote.make_shard):
    pool = pools.Pool(dask.threaded.get, None)
    parts = zip(np.split(X, edges), np.split(y, edges), strict=True)
    tasks = [pools.new_task(partial(make, X, [y], None)) for X, y in parts]
    return remote.RemoteRows(pool, pool.start(tasks, n_bytes))


def note_size(block, sizes):
    return [*sizes, block.layout.n_rows]


@pytest.mark.parametrize("edges", [[], [1, 1, 250], range(2, 600, 2)], ids=["1", "uneven", "300"])
def test_sums_equal_those_of_one_block(edges):
    rows, whole = spread(edges), Block(X, [Y], [None])
    positions = [Position(Targets(), np.ones((5, 1)))]
    found, wanted = (r.evaluate(positions) for r in (rows, whole))
    for ours, theirs in zip(found, wanted, strict=True):
        assert_allclose(ours, theirs, rtol=1e-6)
    assert rows.layout._replace(latency=0) == whole.layout


def test_an_extended_pass_equals_that_of_one_block():
    position = Position(Targets(), np.ones((5, 1)), Precision.EXTENDED)
    found, wanted = (r.evaluate_extended(position) for r in (spread([250]), Block(X, [Y], [None])))
    assert found.loss == pytest.approx(wanted.loss, rel=1e-14)
    assert_allclose(found.gradient.rounded(600)[0], wanted.gradient.rounded(600)[0], rtol=1e-15)


def test_lists_join_in_order_and_none_stays_none():
    found = spread(range(2, 600, 2)).sum(lambda block: (list(block.X[:, 0]), None))
    assert found == (list(X[:, 0]), None)


@pytest.mark.parametrize("n_blocks", [2, 7, 16, 37])
def test_the_tree_ignores_how_blocks_are_grouped(n_blocks):
    rows = spread(range(10, 10 * n_blocks, 10))

    def tree():
        return rows.sum(lambda block: Term(str(block.X[0, 0])))

    class Term(str):
        def __add__(self, other):
            return Term(f"({self} {other})")

    wanted, rng = tree(), np.random.default_rng(0)
    rows.pool.lanes = lambda refs: np.array_split(rng.permutation(len(refs)), 2)
    assert {tree() for _ in range(5)} == {wanted}


def test_blocks_that_a_part_empties_are_skipped():
    rows = spread([1, 2, 300]).part(0.1, 0, True)
    assert rows.relay(note_size, [], None) == [30, 30]
    assert rows.thinned(2).layout.n_rows == 30


def test_a_seed_shuffles_mixed_blocks_whole():
    rows = spread([60, 150, 270, 420])
    orders = [rows.relay(note_size, [], seed) for seed in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]
    assert sorted(orders[0]) == rows.relay(note_size, [], None)


def test_sorted_blocks_are_visited_in_slices_that_cover_each_row_once():
    rows = spread([3, 300], y=np.sort(Y))
    visits = rows.relay(lambda block, seen: [*seen, block.visited(block.X[:, 0])], [], 0)
    assert len(visits) >= remote.VISITS
    assert_array_equal(np.sort(np.concatenate(visits)), np.sort(X[:, 0]))


def test_relay_leaves_its_input_unchanged():
    state = State(4, 1)
    state.configure(None, 0, 0, True)
    assert spread([100]).relay(Block.observe, state, None).rows_observed == 600
    assert state.rows_observed == 0


def test_duplicates_are_merged_in_a_copy_and_unsorted_rows_are_shared():
    doubled, unsorted = (csr_array(([1.0, 5, 3], [2, 0, j], [0, 3]), (1, 3)) for j in (2, 1))
    assert remote.make_shard(doubled, [Y[:1]], None).block.X.data.tolist() == [5, 4]
    assert doubled.data.tolist() == [1, 5, 3]
    assert remote.make_shard(unsorted, [Y[:1]], None).block.X is unsorted


def test_a_shard_weighs_its_rows_and_travels_without_its_cache():
    shard = remote.make_shard(X, [Y], None)
    size = len(pickle.dumps(shard))
    shard.after([("thinned", Block.thinned, (2,))])
    assert len(pickle.dumps(shard)) == size
    assert remote.sizeof(shard) >= X.nbytes


def test_large_data_is_held_a_few_blocks_at_a_time():
    alive, counts = weakref.WeakSet(), []

    def make(*parts):
        alive.add(shard := remote.make_shard(*parts))
        counts.append(len(alive))
        return shard

    rows = spread(range(15, 600, 15), n_bytes=2**40, make=make)
    with limit_threads(2):
        rows.sum(Block.first_row)
        rows.relay(note_size, [], None)
    assert max(counts) <= 6


def test_tasks_share_the_threads():
    rows = spread(range(5, 600, 5))
    with limit_threads(2):
        assert set(rows.sum(lambda block: [max_threads()])) == {1}
    with limit_threads(1):
        assert spread([]).sum(lambda block: max_threads()) == 1
