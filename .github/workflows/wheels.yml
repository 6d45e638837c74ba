# Builds every wheel from the sdist, and tests it. The settings are in pyproject.toml.
name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [pyproject.toml, setup.py, MANIFEST.in, .github/workflows/wheels.yml]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz

  wheels:
    needs: sdist
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: sdist
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - if: runner.os == 'Windows'
        name: Find clang-cl and its OpenMP library
        run: |
          printf '%s\n' 'C:\Program Files\LLVM\bin' >> "$GITHUB_PATH"
          printf '%s\n' 'LIB=C:\Program Files\LLVM\lib' >> "$GITHUB_ENV"
      - run: python -m pip install "cibuildwheel>=3,<4"
      - run: python -m cibuildwheel ./*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
