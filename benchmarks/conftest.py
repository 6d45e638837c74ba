"""Collect every benchmark's rows and end the run with one table."""

import os
from collections.abc import Generator
from typing import Any

import machine  # isort: split

import pytest
import results
from bench import Bench
from workloads import MissingDataError

ROWS: list[results.Row] = []


@pytest.fixture
def bench(benchmark: Any) -> Bench:
    return Bench(benchmark, ROWS)


@pytest.fixture
def rows() -> list[results.Row]:
    """The table itself, for measures that are not races."""
    return ROWS


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, Any, Any]:
    try:
        return (yield)
    except MissingDataError as error:
        pytest.skip(str(error))


def pytest_benchmark_group_stats() -> list:
    """Leave out pytest-benchmark's own tables, which would show fastlogit alone."""
    return []


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter: Any) -> Generator[None, Any, None]:
    yield  # the list of skips goes first
    if not ROWS:
        return
    description = machine.describe()
    results.save(ROWS, description)
    terminalreporter.section(results.setup(description))
    lines = results.table(ROWS)
    lines.append(f"{sum(row.met is True for row in ROWS)} of {len(ROWS)} targets met")
    if missing := [name for name in machine.PEERS if not machine.version(name)]:
        lines.append(f"Left out, not installed: {', '.join(missing)}")
    if slowing := sorted({"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ)):
        lines.append(f"Peers may be slowed by {' and '.join(slowing)}: unset and run again")
    terminalreporter.write_line("\n".join(lines))
