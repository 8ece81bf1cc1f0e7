import re
import sys
from configparser import ConfigParser
from pathlib import Path

import pytest

from ase_orbml.models.baselines.schnet import BaselineNetwork

ROOT = Path(__file__).parents[2]
SCHNET = "ase_orbml/models/baselines/schnet.py"


def test_only_the_schnet_baseline_needs_torch_geometric(monkeypatch):
    sources = {
        path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
        for path in (ROOT / "ase_orbml").rglob("*.py")
    }
    assert [name for name, text in sources.items() if "torch_geometric" in text] == [SCHNET]
    # Every orbital model imports that module, so it may only ask when a network is made.
    assert not re.search(r"(import|from) torch_geometric", sources[SCHNET])
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg", "utf-8")
    assert "torch_geometric" not in setup["options"]["install_requires"]
    assert "torch_geometric" in setup["options.extras_require"]["baselines"]
    monkeypatch.setitem(sys.modules, "torch_geometric", None)
    with pytest.raises(ImportError, match=r"torch_geometric.*\[baselines\]"):
        BaselineNetwork(1, readout="sum")


def test_ci_pins_no_release():
    assert not re.search(r"pip install.*[=<]=", (ROOT / ".ci/run").read_text("utf-8"))
