"""A plan follows from a shape alone."""

import itertools

import pytest

from fastlogit.data.requests import Layout
from fastlogit.solvers.costs import Kind
from fastlogit.solvers.plan import Shape, make_plan


def shape(n_rows, n_cols, n_scores=1, density=1.0, kinked=False, free=False, plain=True):
    layout = Layout(n_rows, n_cols, n_rows * n_cols * density, density < 1, density == 1)
    return Shape(layout, n_cols, n_scores, kinked, free, plain, n_rows / (n_scores + 1))


SIZES = [50, 5_000, 10**6], [3, 500, 50_000], [1, 5, 1_000], [0.01, 1.0]
SHAPES = list(itertools.starmap(shape, itertools.product(*SIZES, [False, True], [False, True])))


def afresh(shape):
    """Past any cache, with the costs as plain values."""
    plan = getattr(make_plan, "__wrapped__", make_plan)(shape)
    return plan._replace(costs=vars(plan.costs))


def test_a_plan_does_not_depend_on_those_made_before_it():
    forwards, backwards = list(map(afresh, SHAPES)), list(map(afresh, SHAPES[::-1]))
    assert forwards == backwards[::-1]
    assert [make_plan(shape)[1:] for shape in SHAPES] == [plan[1:] for plan in forwards]


def test_every_kind_is_planned_for_some_shape_and_kinds_only_rise():
    lists = [make_plan(shape).kinds for shape in SHAPES]
    assert all(kinds and list(kinds) == sorted(set(kinds)) for kinds in lists)
    assert set().union(*lists) == set(Kind)


def test_a_thousand_classes_are_sampled_only_under_a_penalty():
    assert make_plan(shape(50_000, 512, 1_000)).kinds[-1] is Kind.CLASS_SAMPLED
    assert make_plan(shape(50_000, 512, 1_000, free=True)).kinds[-1] is Kind.SHARED


@pytest.mark.parametrize("change", [{"kinked": True}, {"free": True}, {"plain": False}], ids=str)
def test_dual_ascent_is_for_a_plain_l2_penalty(change):
    assert make_plan(shape(500, 50_000)).dual
    assert not make_plan(shape(500, 50_000, **change)).dual
