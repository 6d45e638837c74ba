"""The Python blocks of the manual run as they are written."""

import re
import warnings
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot as plt

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "a block is indented or not closed"
    try:
        for block in blocks:
            if "skl2onnx" in block[1]:  # it can lag scikit-learn
                with warnings.catch_warnings(action="ignore"):
                    pytest.importorskip("skl2onnx", exc_type=ImportError)
            padding = "\n" * text.count("\n", 0, block.start(1))  # tracebacks give the page's lines
            exec(compile(padding + block[1], page, "exec"), namespace)
    finally:
        plt.close("all")
