import pytest

from pc_completion.tracking import Tracker


@pytest.fixture(scope="session")
def shared_tracker(completer):
    tracker = Tracker(completer)
    return tracker, dict(vars(tracker))


@pytest.fixture
def tracker(shared_tracker):
    """An empty tracker with default settings. It is shared, because construction completes objects."""
    instance, attributes = shared_tracker
    vars(instance).update(attributes)
    instance.clear()
    return instance
