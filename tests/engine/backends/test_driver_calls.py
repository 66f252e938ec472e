import ctypes.util
import os
import subprocess
import sys

import pytest

from tests.engine.backends.fake_cuda_driver import SHIM
from tests.plugins.versions import NEEDS_COMPILER, import_plugins


@NEEDS_COMPILER
@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="a real driver is installed")
def test_calls_to_fake_cuda_driver_are_well_formed(tmp_path):
    import_plugins()
    compile_command = [
        "g++",
        "-xc++",
        "-",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
        "-o",
        tmp_path / "libcuda.so.1",
    ]
    subprocess.run(compile_command, input=SHIM, text=True, check=True)
    library_paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    process = subprocess.run(
        [sys.executable, "-m", "tests.engine.backends.fake_cuda_driver"],
        env={**os.environ, "LD_LIBRARY_PATH": library_paths, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert (process.stdout, process.returncode) == ("all calls were well formed\n", 0), process.stderr
