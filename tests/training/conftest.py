import pytest

from tests.training import layouts


@pytest.fixture(scope="session")
def pcn_directory(tmp_path_factory):
    """A PCN dataset without a test split, which training must not read."""
    directory = tmp_path_factory.mktemp("pcn")
    layouts.write_pcn(directory, ["train", "val"])
    return directory


@pytest.fixture(scope="session")
def mesh_directory(tmp_path_factory):
    import trimesh

    directory = tmp_path_factory.mktemp("meshes")
    trimesh.creation.box((0.3, 0.2, 0.1)).export(directory / "box.stl")
    trimesh.creation.cylinder(0.05, 0.2, sections=12).export(directory / "can.ply")
    (directory / "broken.obj").write_text("not a mesh")
    return directory


@pytest.fixture
def disable_figures(monkeypatch):
    """Write empty figure files: rendering takes longer than a tiny run's steps."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda self, path: path.touch())
