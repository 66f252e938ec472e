import shutil
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "system_packages.sh"


def test_script_prints_the_install_command_without_apt(tmp_path):
    """The PATH holds neither a compiler nor apt."""
    result = subprocess.run(
        [shutil.which("sh"), SCRIPT, sys.executable, "test"],
        env={"PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "sudo apt-get install g++" in result.stderr
