import pytest

from pc_completion.backends.tensorrt import cache


@pytest.fixture(autouse=True)
def isolated_engine_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path)
