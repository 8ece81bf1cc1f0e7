"""A Holstein model as a builder and a force field: each site is one atom on a spring along z."""

from itertools import islice

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import Calculator
from ase.md.langevin import Langevin
from ase.md.md import MolecularDynamics
from lattices import model, ring

from ase_orbml.transport import SurfaceHopping
from ase_orbml.transport.constants import CM2_PER_S

SPACING, MASS = 4.0, 12.0
KT = 300 * units.kB
# Per fs.
FREQUENCY, FRICTION = 0.05, 0.05
# eV. The ring that benchmarks/holstein_exact.py solves.
RING_COUPLING, RING_REORGANIZATION = 0.025, 0.07


class Springs(Calculator):
    implemented_properties = ["energy", "forces"]

    def __init__(self, stiffness):
        super().__init__()
        self.stiffness = stiffness

    def calculate(self, atoms=None, properties=(), system_changes=()):
        super().calculate(atoms, properties, system_changes)
        arms = atoms.positions - np.outer(np.arange(len(atoms)), (SPACING, 0, 0))
        self.results = {
            "energy": self.stiffness * np.square(arms).sum() / 2,
            "forces": -self.stiffness * arms,
        }


class Holstein:
    """A dimer, or a ring of more sites. `frequency` is per fs, and `reorganization` that of one hop."""

    carrier, device = "electron", "cpu"

    def __init__(self, sites, coupling, reorganization, frequency=FREQUENCY, offsets=0.0):
        self.n_sites, self.offsets = sites, offsets
        self.stiffness = MASS * (frequency / units.fs) ** 2
        self.slope = np.sqrt(reorganization * self.stiffness)
        dimer = model([(0, 0, 0), (SPACING, 0, 0)], [(0, 1, (0, 0, 0), coupling)])
        self.template = dimer if sites == 2 else ring(sites, coupling, spacing=SPACING)

    def atoms(self, rng, temperature=300):
        thermal = units.kB * temperature
        atoms = Atoms([6] * self.n_sites, self.template.centers, masses=[MASS] * self.n_sites)
        atoms.positions += rng.normal(0, np.sqrt(thermal / self.stiffness), (self.n_sites, 3))
        atoms.set_momenta(rng.normal(0, np.sqrt(thermal * MASS), (self.n_sites, 3)))
        atoms.calc = Springs(self.stiffness)
        return atoms

    def langevin(self, rng, step=1.0, friction=FRICTION):
        options = {"temperature_K": 300, "friction": friction / units.fs, "fixcm": False, "rng": rng}
        return Langevin(self.atoms(rng), step * units.fs, **options)

    def build(self, positions, cell=None):
        energies = self.offsets - self.slope * positions[:, 2]
        return type(self.template)(**{**vars(self.template), "site_energies": energies})

    def forces(self, state, diabatic=False):
        populations = abs(state) ** 2 if state.ndim == 1 else state.diagonal()
        return np.outer(populations, (0, 0, self.slope))

    def basis_change(self):
        return None


def model_run(system, step, seed):
    """Langevin dynamics without ASE's calculator cache, which would take most of a model's time."""
    rng = np.random.default_rng(seed)
    atoms = system.atoms(rng)
    md = MolecularDynamics(atoms, step * units.fs)
    charge = SurfaceHopping(md, system, seed=seed, interval=10**9)
    kept = np.exp(-FRICTION * step)

    def kick():
        springs = system.stiffness * (atoms.positions - system.template.centers)
        atoms.arrays["momenta"] += md.dt / 2 * (system.forces(charge.carrier_at(atoms).felt) - springs)

    while True:
        kick()
        momenta = atoms.arrays["momenta"]
        atoms.positions += md.dt / 2 * momenta / MASS
        momenta[:] = kept * momenta + rng.normal(0, np.sqrt((1 - kept**2) * KT * MASS), momenta.shape)
        atoms.positions += md.dt / 2 * momenta / MASS
        kick()
        md.nsteps += 1
        md.call_observers()
        yield charge.carrier


def ring_mobility(sites, step, duration, blocks=10):
    """In cm²/Vs, and its standard error."""
    run = model_run(Holstein(sites, RING_COUPLING, RING_REORGANIZATION), step, 0)
    every_20_fs = islice(run, 0, round(duration / step), round(20 / step))
    paths = np.array_split([carrier.displacement[0] for carrier in every_20_fs], blocks)
    squares = np.array([[np.mean((path[lag:] - path[:-lag]) ** 2) for lag in (2, 8)] for path in paths])
    values = np.diff(squares) / (20 * 6) / 2 * CM2_PER_S / KT
    return values.mean(), values.std(ddof=1) / np.sqrt(blocks)
