import pytest

from edge_agent.recordings.text.rows import RowParser


@pytest.fixture(autouse=True)
def _with_polars(monkeypatch):
    """Whatever has been read before, so that no test depends on its place among the others."""
    monkeypatch.setattr(RowParser, "numpy_bytes", 0)


@pytest.fixture(params=["NumPy", "Polars"])
def either_parser(request, monkeypatch):
    """NumPy reads a process's first rows, and Polars the rest."""
    monkeypatch.setattr(RowParser, "numpy_bytes", 1 << 40 if request.param == "NumPy" else 0)
