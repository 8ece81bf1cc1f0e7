"""Give a trained coupling model its error estimate: python labels/couplings/calibrate.py MODEL"""

import sys
from pathlib import Path

from ase_orbml.data.pairs import PairSet
from ase_orbml.models.file import ModelFile
from ase_orbml.training.coupling.calibration import calibrated

NAMES = ("large/calibration.npz", "packed/valid.npz")

sets = [PairSet.read(Path(__file__).parent / name) for name in NAMES]
calibrated(ModelFile.read(sys.argv[1]), sets).write(sys.argv[1])
