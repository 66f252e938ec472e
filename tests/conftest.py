from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("../shared/data, with the real scans and meshes, is absent")
    return directory


@pytest.fixture(scope="session")
def completer():
    from pc_completion import Completer

    with Completer(backend="cpu") as instance:
        yield instance
