import re

import numpy as np

from tests.ros.cloud_bytes import ONE


def test_demo_tracks_simulated_sequence(command, tmp_path):
    result = command("demo", "--backend", "cpu")
    assert result.returncode == 0, result.stderr
    assert "5 completed in" in result.stdout and result.stdout.count(" inferred") == 5
    assert "5 tracks for 5 objects" in result.stdout
    chamfers = list(map(float, re.findall(r"Chamfer distance ([\d.]+)%", result.stdout)))
    assert len(chamfers) == 4 and max(chamfers) < 1.2
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_demo_completes_cloud_file_and_reports_missing_model(command, tmp_path):
    np.save(tmp_path / "scan.npy", ONE)
    result = command("demo", "scan.npy", "-o", "scan.png", "--backend", "cpu")
    assert "scan.npy: 600 points observed" in result.stdout and (tmp_path / "scan.png").exists()

    result = command("demo", "scan.npy", "--model", "absent.safetensors")
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "absent.safetensors" in line
