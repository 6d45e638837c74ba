"""Builds the Cython modules and the C core. Everything else is declared in pyproject.toml.

FASTLOGIT_OPENMP=0 builds without threads, and FASTLOGIT_OPENMP=1 fails if they are not to be had.
FASTLOGIT_CFLAGS go last on the compiler's command line, so unlike CFLAGS they override FLAGS.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

KERNELS = Path("src/fastlogit/_kernels")
CORE = sorted(path.as_posix() for path in Path("csrc").rglob("*.c"))
HEADERS = sorted(path.as_posix() for path in Path("csrc").glob("*.h"))
# With contraction off, a value gets the same arithmetic wherever the compiler inlines it.
FLAGS = ["-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-Wno-psabi"]


def extension(source: Path) -> Extension:
    holds_core = source.stem == "runtime"
    return Extension(
        f"fastlogit._kernels.{source.stem}",
        [source.as_posix(), *(CORE if holds_core else [])],
        depends=HEADERS if holds_core else ["csrc/fastlogit.h"],
        include_dirs=["csrc", np.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    )


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        self.parallel = self.parallel or os.cpu_count()
        flags = FLAGS if "-g" in os.environ.get("CFLAGS", "").split() else [*FLAGS, "-g0"]
        flags = [*flags, *os.environ.get("FASTLOGIT_CFLAGS", "").split()]
        if self.compiler.compiler_type == "msvc":
            self.compiler.initialize()
            self.compiler.cc = "clang-cl.exe"  # cl.exe has no vector extensions
            self.compiler.compile_options = ["/nologo", "/O2", "/DNDEBUG", "/MD"]
            flags = [f"/clang:{flag}" for flag in flags]
        compile_openmp, link_openmp = self.openmp_flags()
        for module in self.extensions:
            threaded = module.name.endswith(".runtime")
            module.extra_compile_args = flags + compile_openmp * threaded
            module.extra_link_args = link_openmp * threaded
        super().build_extensions()

    def openmp_flags(self) -> tuple[list[str], list[str]]:
        # On macOS a second copy of libomp crashes beside PyTorch's, so threads are opt-in there.
        wanted = os.environ.get("FASTLOGIT_OPENMP", "0" if sys.platform == "darwin" else "")
        if wanted == "0":
            return [], []
        flags = {
            "darwin": (["-Xpreprocessor", "-fopenmp"], ["-lomp"]),
            "win32": (["/clang:-fopenmp"], ["libomp.lib"]),
        }.get(sys.platform, (["-fopenmp"], ["-fopenmp"]))
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text(
                "#include <omp.h>\nint main(void) { return !omp_get_max_threads(); }\n"
            )
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=flags[0])
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=flags[1])
            except CCompilerError:
                if wanted == "1":
                    raise
                self.warn("this compiler has no OpenMP: fastlogit will use one thread")
                return [], []
        return flags


setup(
    cmdclass={"build_ext": BuildKernels},
    ext_modules=cythonize(
        [extension(source) for source in sorted(KERNELS.glob("*.pyx"))],
        build_dir="build/cython",
        include_path=["src"],
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "initializedcheck": False,
            "auto_pickle": False,
        },
    ),
)
