import os
from pathlib import Path

import pytest
from kernel_helpers import run_python

import fastlogit as fl

LEVELS = ["baseline", "avx2", "avx512"]
TESTS = Path(__file__).parents[1]


@pytest.mark.skipif(
    os.environ.get("FASTLOGIT_ONE_LEVEL") == "1", reason="FASTLOGIT_ONE_LEVEL=1 is set"
)
@pytest.mark.parametrize("level", [x for x in LEVELS if x != fl.show_config()["isa"]])
def test_kernels_pass_at_every_other_instruction_level(level):
    code = "import fastlogit; print(fastlogit.show_config()['isa'])"
    chosen = run_python("-c", code, FASTLOGIT_ISA=level)
    assert LEVELS.index(chosen) <= LEVELS.index(level)
    if chosen != level:
        pytest.skip(f"this CPU has no {level}")
    folders = TESTS / "kernels", TESTS / "functions"
    run_python(
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        *folders,
        FASTLOGIT_ISA=level,
        FASTLOGIT_ONE_LEVEL="1",
    )
