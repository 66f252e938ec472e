import pytest


@pytest.fixture(scope="session", params=["box", "can", "bottle", "bowl", "mug", "table", "chair", "sofa"])
def scan(request):
    from tests.engine.scans import simulate_scan

    return simulate_scan(request.param)
