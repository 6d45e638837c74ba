"""The package's imports go only down its layers, and have no cycle."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import fastlogit

ROOT = Path(fastlogit.__file__).parent
LAYERS = [
    ["_kernels", "_version"],
    ["data"],
    ["solvers"],
    ["functions", "inference", "storage", "features"],
    ["estimators"],
    ["plot"],
    [""],  # the package's own __init__
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}


def python_imports(source, package):
    """Dotted names that are imported anywhere in the source: in functions and by name too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) + 1 - node.level] if node.level else []
            module = [*parents, *filter(None, [node.module])]
            yield from (".".join([*module, alias.name]) for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (arg.value for arg in node.args[:1] if isinstance(arg, ast.Constant))


def import_graph(root):
    """For each module, those of the package that it imports."""
    names = {}
    for file in root.rglob("*"):
        *package, stem = "fastlogit", *file.relative_to(root).with_suffix("").parts
        if file.suffix == ".py":
            found = python_imports(file.read_text("utf-8"), package)
        elif file.suffix in (".pyx", ".pxd", ".pyi"):
            found = re.findall(r"^\s*(?:from|c?import) ([\w.]+)", file.read_text("utf-8"), re.M)
        else:
            continue
        module = ".".join(package if stem == "__init__" else [*package, stem])
        names.setdefault(module, set()).update(found)

    def owner(name):
        return name if name in names or not name else owner(name.rpartition(".")[0])

    return {module: set(map(owner, found)) - {"", module} for module, found in names.items()}


def check_layers(graph):
    def height(module):
        return HEIGHTS[f"{module}.".split(".")[1]]

    upward = [(a, b) for a, others in graph.items() for b in others if height(b) > height(a)]
    assert not upward
    graphlib.TopologicalSorter(graph).prepare()


def test_imports_go_down_and_have_no_cycle():
    graph = import_graph(ROOT)
    assert "fastlogit.data.collections" in graph["fastlogit.data.reading"]  # inside a function
    check_layers(graph)


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("from fastlogit import plot", AssertionError),
        ("import_module('fastlogit.plot')", AssertionError),
        ("from . import b", graphlib.CycleError),
    ],
)
def test_an_import_hidden_in_a_function_is_caught(line, error, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "plot.py").touch()
    (tmp_path / "data/a.py").write_text(f"def f():\n    {line}\n")
    (tmp_path / "data/b.py").write_text("import fastlogit.data.a\n")
    with pytest.raises(error):
        check_layers(import_graph(tmp_path))
