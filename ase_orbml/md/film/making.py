"""From molecules to an amorphous film."""

import os
from collections.abc import Sequence
from itertools import cycle, islice
from numbers import Integral

import numpy as np
from ase import Atoms, units

from ase_orbml import __version__
from ase_orbml.devices import resolve_device
from ase_orbml.md.box import platform_of
from ase_orbml.md.film.gas import dilute_gas, solid_volume
from ase_orbml.md.film.ingredients import Ingredient, Source, counts_of
from ase_orbml.md.film.quench import Quench, schedule
from ase_orbml.md.force_field import WIDTH
from ase_orbml.output import run_scope
from ase_orbml.progress import Progress, fingerprint

COOLING_TIME = 40.0
# K. A hotter melt would be under too little pressure to keep it from boiling.
_HOTTEST = 600.0
# Of the box's volume. A film may turn out denser than its atoms' usual volumes say.
_ROOM = 1.2


@run_scope()
def amorphous_film(
    molecules: Source | Sequence[Source],
    *,
    weight_fractions: Sequence[float] | None = None,
    mole_fractions: Sequence[float] | None = None,
    count: int | None = None,
    temperature: float = 300.0,
    cooling_time: float = COOLING_TIME,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Atoms:
    """Pack molecules, melt them, cool them to a glass and settle its density, with `ForceField`.

    Args:
        molecules: a SMILES, a structure file or an `Atoms` of one species; or a list of them, for a blend.
        weight_fractions, mole_fractions: a blend needs one of them, in any unit, such as [94, 6].
        count: of all molecules. None takes about 10,000 atoms, and at least 100 molecules.
        temperature: in K, of the finished film.
        cooling_time: in ps. The other stages follow it. A longer one gives a denser glass.
        seed: of the packing and the thermostat. On one thread it gives the same film again.
        device: "cpu", "cuda", "cuda:N", or "auto" for the fastest that OpenMM can start.
        threads: of the CPU, which they choose. None takes all.
        checkpoint: a folder from which the same call goes on after a stop. It is deleted at the end.
        progress: show a bar with the time left.

    Returns:
        A periodic cubic box of whole molecules. Its `info` has the `density` in g/cm³, the species' `counts`,
        and the `temperature`, `cooling_time` and `seed`.

    Raises:
        ValueError: a molecule is refused, the fractions do not fit, or the box would be too small.
    """
    if not (10 <= temperature <= _HOTTEST and 0 < cooling_time <= 1e6):
        raise ValueError(
            f"a film needs a temperature from 10 to {_HOTTEST:g} K, and a cooling time up to 10⁶ ps"
        )
    if not (isinstance(seed, Integral) and seed >= 0):
        raise ValueError(f"the seed must be a whole number that is not negative, not {seed!r}")
    platform = None if device == "auto" else platform_of(resolve_device(device))
    sources = [molecules] if isinstance(molecules, str | os.PathLike | Atoms) else list(molecules)
    if not sources:
        raise ValueError("a film needs a molecule")
    ingredients = [Ingredient.of(source) for source in sources]
    counts = counts_of(ingredients, weight_fractions, mole_fractions, count)
    copies = [own for kind, n in zip(ingredients, counts) for own in islice(cycle(kind.conformers), n)]
    _check_width(copies)

    gas = dilute_gas(copies, np.random.default_rng(seed))
    settings = {"temperature": float(temperature), "cooling_time": float(cooling_time), "seed": int(seed)}
    saved = Progress(checkpoint, fingerprint(__version__, gas.numbers, gas.positions.round(2), settings))
    strides = schedule(gas, temperature, cooling_time)
    film = Quench(gas, int(seed), platform, threads).run(strides, saved, progress)
    _wrap_molecules(film, [len(own) for own in copies])
    film.info = {"density": density(film), "counts": counts, **settings}
    return film


def density(film: Atoms) -> float:
    """In g/cm³."""
    return float(film.get_masses().sum() / film.get_volume() * 1e24 / units.mol)


def _check_width(copies: Sequence[Atoms]) -> None:
    shortage = _ROOM * WIDTH**3 / sum(solid_volume(own.numbers) for own in copies)
    if shortage > 1:
        fewest = np.ceil(shortage * len(copies))
        raise ValueError(
            f"the force field needs a wider box: ask for {fewest:.0f} molecules or more (--molecules)"
        )


def _wrap_molecules(film: Atoms, sizes: Sequence[int]) -> None:
    width = film.cell[0, 0]
    for positions in np.split(film.positions, np.cumsum(sizes)[:-1]):
        positions -= width * np.floor(positions.mean(0) / width)
