import pytest


@pytest.fixture
def source_directory(tmp_path, monkeypatch):
    """An empty directory for a data source, with an empty cache at `tmp_path / "cache"`."""
    monkeypatch.setenv("FUNNEL_CACHE", str(tmp_path / "cache"))
    (directory := tmp_path / "source").mkdir()
    return directory
