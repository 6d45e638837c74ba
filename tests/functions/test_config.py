import pytest
from kernel_helpers import run_python
from threadpoolctl import threadpool_limits

import fastlogit as fl

EVERY_KERNEL = """
import sys, fastlogit as fl
y, z = [0, 1], [0.25, 0.75]
fl.sigmoid(z), fl.log_sigmoid(z), fl.softmax(z), fl.show_config()
for kernel in fl.cross_entropy, fl.cross_entropy_grad, fl.absolute_error, fl.best_threshold:
    kernel(y, z, sample_weight=z)
fl.loss_and_grad([z, z], y, z)
fl.hamming_distance(y, y), fl.hamming_loss(y, y), fl.pairwise_hamming([y])
assert not {"scipy", "sklearn"} & set(sys.modules)
assert float("1e-310") * len([0]) > 0, "subnormals are flushed to zero"
"""


def test_config_describes_the_build():
    config = fl.show_config()
    assert config["version"] == fl.__version__
    assert config["isa"] in ("baseline", "avx2", "avx512")
    assert isinstance(config["openmp"], bool)
    assert config["compiler"]


def test_threads_follow_threadpoolctl():
    with threadpool_limits(1):
        assert fl.show_config()["threads"] == 1


def test_environment_caps_threads_and_instructions():
    code = "import fastlogit; c = fastlogit.show_config(); print(c['isa'], c['threads'])"
    assert run_python("-c", code, FASTLOGIT_ISA="baseline", OMP_NUM_THREADS="1") == "baseline 1"


def test_unknown_instruction_level_is_refused():
    with pytest.raises(AssertionError, match="ValueError: FASTLOGIT_ISA"):
        run_python("-c", "import fastlogit", FASTLOGIT_ISA="avx3")


def test_kernels_load_neither_scipy_nor_scikit_learn():
    run_python("-c", EVERY_KERNEL)
