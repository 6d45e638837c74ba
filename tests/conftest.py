"""Settings and fixtures for all the tests."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with FASTLOGIT_SLOW=1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and os.environ.get("FASTLOGIT_SLOW") != "1":
        pytest.skip("slow: set FASTLOGIT_SLOW=1 to run it")


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    folder = os.environ.get("FASTLOGIT_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data sets: set FASTLOGIT_DATA to their folder")
    return Path(folder)
