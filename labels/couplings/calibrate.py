"""Give a trained coupling model its error estimate: python labels/couplings/calibrate.py MODEL"""

import sys
from pathlib import Path

from ase_orbml.data.pairs import PairSet
from ase_orbml.models.file import ModelFile
from ase_orbml.training.coupling.calibration import calibrated

labels = PairSet.read(Path(__file__).parent / "large" / "calibration.npz")
calibrated(ModelFile.read(sys.argv[1]), [labels]).write(sys.argv[1])
