"""Numba's cache stays out of the package, and nothing needs it. The runs use a copy with one small kernel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "ase_orbml"
SCRIPT = """
import numpy as np
from ase_orbml.environment.mesh_loops import remove_own

out = np.zeros(2)
remove_own(np.array([[0.0, 0, 0], [2, 0, 0]]), np.array([[0, 1]]), np.ones(2), out)
print(round(out[0], 6), len(remove_own.stats.cache_hits))
"""

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the cache folder does not follow HOME")


@pytest.fixture
def run(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "ase_orbml", ignore=shutil.ignore_patterns("__pycache__", "weights"))

    def run(home, script=SCRIPT, **variables):
        unset = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
        kept = {name: value for name, value in os.environ.items() if name not in unset}
        environment = {**kept, "HOME": str(home), **variables}
        result = subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert (result.returncode, result.stderr) == (0, "")
        assert not list((tmp_path / "ase_orbml").rglob("*.nb[ic]"))
        return result.stdout.split()

    return run


def test_the_cache_is_in_the_users_folder_and_is_used(run, tmp_path):
    assert [run(tmp_path / "home") for _ in range(2)] == [["-0.5", "0"], ["-0.5", "1"]]
    assert list((tmp_path / "home").rglob("*.nbi"))


def test_a_kernel_runs_with_no_writable_place(run, tmp_path):
    # Not even root can make a folder inside a file.
    (tmp_path / "file").touch()
    (tmp_path / "ase_orbml/environment/__pycache__").touch()
    assert run(tmp_path / "file") == ["-0.5", "0"]
