import numpy as np
import pytest

from tests.engine.files.samples import encode_content


@pytest.fixture
def write_sample(tmp_path):
    """A function that writes text, bytes or an array to a file of a given name, and returns its path."""

    def write(name, content):
        path = tmp_path / name
        if isinstance(content, np.ndarray):
            np.save(path, content)
        else:
            path.write_bytes(encode_content(content))
        return path

    return write
