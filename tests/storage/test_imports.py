"""The estimators import storage, so storage must not import them."""

import ast
from pathlib import Path

from fastlogit import storage


def imports(source):
    """Every name that is imported anywhere in the source, with its module."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names)


def test_storage_imports_nothing_from_the_estimators():
    files = Path(storage.__file__).parent.glob("*.py")
    names = {name for file in files for name in imports(file.read_text("utf-8"))}
    assert "fastlogit.storage.snapshot" in names
    assert not {name for name in names if "estimators" in name.split(".")}
