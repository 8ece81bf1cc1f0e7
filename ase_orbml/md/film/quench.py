"""Press a gas into a melt, cool it to a glass and settle its density, all inside OpenMM."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import openmm
from ase import Atoms
from tqdm import tqdm

from ase_orbml.md.box import NM, get_positions, new_context, plain
from ase_orbml.md.film.gas import solid_volume
from ase_orbml.md.force_field import make_system
from ase_orbml.md.thermal import TIME_STEP, with_heavy_hydrogens
from ase_orbml.progress import Progress

# K, and bar per K above the film's temperature. So fast a quench freezes while it is hot and loose, unless
# the pressure holds the melt near a glass's density. This is an organic liquid's usual thermal pressure.
MELT, THERMAL_PRESSURE = 800.0, 8.0
# The other stages' durations, over the cooling's. A press of under the last, in ps, would crush molecules.
_PRESSING, _MELTING, _SETTLING, _SHORTEST_PRESS = 0.15, 0.3, 0.1, 3.0
# Of the melt's first volume, over the solid's.
_EXPANSION = 1.25
# Until it has cooled, the film has soft stretches and even masses, which allow this step in fs.
_LONG_STEP = 6.0
_LIGHT_MASS, _HEAVY_MASS = 5.0, 10.0
# kJ/mol/nm², of the stiffest stretch, and of one to hydrogen, which would else get short enough to whirl.
_STIFFEST, _STIFFEST_TO_HYDROGEN = 5e4, 1.2e5
# Å. It halves the cost of the pairs, and the mean density makes up for the rest.
_SHORT_CUTOFF = 7.0
# Per ps.
_FRICTION = 2.0
_STEPS_PER_STRIDE = 15
# nm/ps: over ten times the thermal speed of a hydrogen atom.
_FASTEST = 15.0
# After a blow-up: how many strides the run goes back, and the factors on its step, in turn.
_STRIDES_BACK, _SHORTENINGS = 6, (1.0, 0.9, 0.75, 0.5)
_PIECE = "film"


class Stride(NamedTuple):
    """A few steps at one temperature in K, and either at a pressure in bar or in a box of a width in Å."""

    stage: str
    temperature: float
    pressure: float | None = None
    width: float | None = None

    @property
    def is_soft(self) -> bool:
        return self.stage != "settling"


def schedule(gas: Atoms, temperature: float, cooling_time: float) -> list[Stride]:
    def along(duration: float, step: float = _LONG_STEP) -> Iterator[float]:
        count = max(round(1000 * duration / (step * _STEPS_PER_STRIDE)), 1)
        return ((stride + 1) / count for stride in range(count))

    start = gas.cell[0, 0]
    ratio = (_EXPANSION * solid_volume(gas.numbers)) ** (1 / 3) / start
    pressing = max(_PRESSING * cooling_time, _SHORTEST_PRESS)
    excess = MELT - temperature
    highest = 1 + THERMAL_PRESSURE * excess
    return [
        *(Stride("pressing", MELT, width=start * ratio**share) for share in along(pressing)),
        *(Stride("melting", MELT, share * highest) for share in along(_MELTING * cooling_time)),
        *(
            Stride("cooling", MELT - share * excess, highest + share * (1 - highest))
            for share in along(cooling_time)
        ),
        *(Stride("settling", temperature, 1.0) for _ in along(_SETTLING * cooling_time, TIME_STEP)),
    ]


class Quench:
    """Of a cubic box of whole molecules. platform, threads: as for `ForceField`."""

    def __init__(self, gas: Atoms, seed: int, platform: str | None, threads: int | None) -> None:
        self._gas = gas
        self._seed = seed
        self._hardware = platform, threads

    def run(self, strides: list[Stride], saved: Progress, progress: bool) -> Atoms:
        """The last frame. It goes on from what is `saved`."""
        start = {"done": 0, "positions": self._gas.positions, "width": self._gas.cell[0, 0]}
        states = deque([saved.read(_PIECE) if _PIECE in saved else start], _STRIDES_BACK)
        # A settling step costs about twice as much, and the time left should say so.
        costs = np.cumsum([0] + [1 if stride.is_soft else 2 for stride in strides])
        style: dict[str, Any] = {
            "bar_format": "{l_bar}{bar}| {elapsed} gone, {remaining} left",
            "smoothing": 0.01,
        }
        done = costs[states[0]["done"]]
        with tqdm(total=costs[-1], initial=done, disable=None if progress else True, **style) as bar:
            for stride in self._guarded(strides, states):
                if saved.is_due():
                    saved.write(_PIECE, states[0])
                bar.set_description(f"{stride.stage}, {stride.temperature:.0f} K", refresh=False)
                bar.update(costs[states[-1]["done"]] - bar.n)
        last = states[-1]
        saved.write(_PIECE, last)
        return Atoms(self._gas.numbers, last["positions"], cell=[float(last["width"])] * 3, pbc=True)

    def _guarded(self, strides: list[Stride], states: deque[dict[str, Any]]) -> Iterator[Stride]:
        """Long steps blow up once in a while. The run then goes back a little, and on with shorter ones."""
        for shortening in _SHORTENINGS:
            try:
                yield from self._advanced(strides, states, shortening)
                return
            except FloatingPointError:
                while len(states) > 1:
                    states.pop()
        raise ValueError("the film's dynamics blow up even with short steps: the force field fails for it")

    def _advanced(
        self, strides: list[Stride], states: deque[dict[str, Any]], shortening: float
    ) -> Iterator[Stride]:
        """Each stride, once its state has joined the `states`."""
        context, is_soft = None, None
        done = int(states[-1]["done"])
        for number, stride in enumerate(strides[done:], done + 1):
            if stride.is_soft != is_soft:
                context, is_soft = self._start(states[-1], stride, number, shortening), stride.is_soft
            _advance(context, stride)
            states.append(_state_of(context) | {"done": number})
            yield stride

    def _start(self, state: dict[str, Any], stride: Stride, number: int, shortening: float) -> Any:
        seeds = np.random.default_rng([self._seed, number]).integers(1, 2**31, 3).tolist()
        system = _soft_system(self._gas) if stride.is_soft else make_system(with_heavy_hydrogens(self._gas))
        barostat = openmm.MonteCarloBarostat(1.0, stride.temperature, _STEPS_PER_STRIDE)
        barostat.setRandomNumberSeed(seeds[0])
        system.addForce(barostat)
        step = shortening * (_LONG_STEP if stride.is_soft else TIME_STEP)
        integrator = openmm.LangevinMiddleIntegrator(stride.temperature, _FRICTION, step / 1000)
        integrator.setRandomNumberSeed(seeds[1])
        context = new_context(system, integrator, *self._hardware)
        _place(context, state["positions"], float(state["width"]))
        # Bonds that were soft, or came from elsewhere, start with too much energy.
        _cool_stretches(context, stride.temperature, seeds[2])
        return context


def _soft_system(film: Atoms) -> Any:
    film = film.copy()
    film.set_masses(np.where(film.numbers == 1, _LIGHT_MASS, _HEAVY_MASS))
    system = make_system(film)
    for force in system.getForces():
        if isinstance(force, openmm.HarmonicBondForce):
            for bond in range(force.getNumBonds()):
                i, j, length, stiffness = force.getBondParameters(bond)
                limit = _STIFFEST_TO_HYDROGEN if 1 in film.numbers[[i, j]] else _STIFFEST
                force.setBondParameters(bond, i, j, length, min(plain(stiffness), limit))
        elif isinstance(force, openmm.NonbondedForce):
            force.setUseSwitchingFunction(False)
            force.setCutoffDistance(_SHORT_CUTOFF / NM)
    return system


def _cool_stretches(context: Any, temperature: float, seed: int) -> None:
    """A few short steps with strong friction."""
    integrator = context.getIntegrator()
    step = integrator.getStepSize()
    context.setVelocitiesToTemperature(temperature, seed)
    integrator.setStepSize(step / 3)
    integrator.setFriction(100)
    _step(context, 2 * _STEPS_PER_STRIDE)
    integrator.setStepSize(step)
    integrator.setFriction(_FRICTION)


def _advance(context: Any, stride: Stride) -> None:
    barostat = context.getSystem().getForces()[-1]
    barostat.setFrequency(0 if stride.pressure is None else _STEPS_PER_STRIDE)
    context.setParameter(barostat.Pressure(), stride.pressure or 0)
    context.setParameter(barostat.Temperature(), stride.temperature)
    context.getIntegrator().setTemperature(stride.temperature)
    if stride.width is not None:
        # All atoms move with the box, so that no contact closes at once. The bonds spring back.
        state = _state_of(context)
        _place(context, state["positions"] * stride.width / state["width"], stride.width)
    _step(context, _STEPS_PER_STRIDE)


def _step(context: Any, count: int) -> None:
    """On a CPU OpenMM raises an error for a blow-up, and on a GPU it may go on without one."""
    try:
        context.getIntegrator().step(count)
    except openmm.OpenMMException as error:
        if "NaN" not in str(error):
            raise ValueError(f"the film's dynamics failed: {error}") from error
        raise FloatingPointError from error
    speeds = plain(context.getState(getVelocities=True).getVelocities(asNumpy=True))
    if not abs(speeds).max() < _FASTEST:
        raise FloatingPointError


def _place(context: Any, positions: np.ndarray, width: float) -> None:
    context.setPeriodicBoxVectors(*np.eye(3) * width / NM)
    context.setPositions(positions / NM)


def _state_of(context: Any) -> dict[str, Any]:
    box = plain(context.getState().getPeriodicBoxVectors(asNumpy=True))
    return {"positions": get_positions(context), "width": box[0, 0] * NM}
