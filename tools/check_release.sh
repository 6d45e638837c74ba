#!/bin/bash
# Builds and tests the last commit in the ways that users will, on Linux, outside the checkout.
#
#     tools/check_release.sh python3.11 python3.12 python3.13
#
# Give the oldest Python first. Each build covers several cases, so there are three in all:
#
#   1. GCC and OpenMP: sdist, wheel, auditwheel; with the oldest dependencies, then the newest
#   2. clang and OpenMP: pip install git+file://
#   3. no OpenMP: pip install of the sdist
#
# They take the interpreters in turn. Each one beyond the third gets a build like the first.
# PYTEST_ADDOPTS narrows the tests, and BUILDS="1 3" the builds.
set -euo pipefail

pythons=()
for python in "${@:-python3}"; do pythons+=("$("$python" -c 'import sys; print(sys.executable)')"); done
repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "$repository" "$work/source"
cd "$work"
unset PYTHONPATH

install() { venv/bin/python -m pip install --quiet "$@"; }

# new_environment PYTHON
new_environment() {
    "$1" -m venv --clear venv
    install "pip>=25.1"
}

# The tests come from the sdist, which shows that it is whole. run_tests COMPILER OPENMP
run_tests() {
    venv/bin/python - "$@" <<'END'
import sys, fastlogit, numpy, scipy, sklearn
config = fastlogit.show_config()
print(sys.version, config, numpy.__version__, scipy.__version__, sklearn.__version__)
assert fastlogit.__file__.startswith(sys.prefix)
assert sys.argv[1] in config["compiler"].lower() and str(config["openmp"]) == sys.argv[2]
END
    venv/bin/python -m pytest -q unpacked/tests
}

# Each declared lower bound, as a pin.
oldest_dependencies() {
    venv/bin/python - <<'END'
import re, tomllib
project = tomllib.load(open("source/pyproject.toml", "rb"))["project"]
for requirement in sum(project["optional-dependencies"].values(), project["dependencies"]):
    print(re.sub(r"\[.*\]", "", requirement).replace(">=", "=="))
print("polars==1.20.0")  # of the same age: the oldest scikit-learn cannot read later frames
END
}

new_environment "${pythons[0]}"
"${pythons[0]}" -m venv tools
venv/bin/python -m pip --python tools install --quiet --group source/pyproject.toml:release
tools/bin/python -m build --sdist --outdir . source >/dev/null
sdist=$(echo ./*.tar.gz)
mkdir unpacked && tar -xf "$sdist" -C unpacked --strip-components 1
tests=(--group source/pyproject.toml:test)

for build in ${BUILDS:-$(seq $((${#pythons[@]} > 3 ? ${#pythons[@]} : 3)))}; do
    python=${pythons[(build - 1) % ${#pythons[@]}]}
    echo "==== Build $build, with $python"
    new_environment "$python"
    case $build in
        2)
            CC=clang FASTLOGIT_OPENMP=1 install "git+file://$work/source" "${tests[@]}"
            run_tests clang True
            ;;
        3)
            CC=gcc FASTLOGIT_OPENMP=0 install --no-cache-dir "$sdist" "${tests[@]}"
            run_tests gcc False
            ;;
        *)
            CC=gcc FASTLOGIT_OPENMP=1 venv/bin/python -m pip wheel --quiet --no-deps --no-cache-dir \
                --wheel-dir "built$build" "$sdist"
            PATH=$work/tools/bin:$PATH auditwheel repair --wheel-dir "repaired$build" "built$build"/*.whl
            if [ "$build" = 1 ]; then
                oldest_dependencies >oldest.txt
                install --constraint oldest.txt repaired1/*.whl "${tests[@]}"
                run_tests gcc True
                new_environment "$python"
            fi
            install "repaired$build"/*.whl "${tests[@]}"
            run_tests gcc True
            ;;
    esac
done
echo "The release checks passed."
