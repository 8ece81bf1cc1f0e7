"""A trained conjugation model: an ensemble of networks, its levels of theory and its error bars."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from ase_orbml.devices import resolve_device
from ase_orbml.models.conjugation.convergence import LARGEST_SIZE
from ase_orbml.models.conjugation.familiarity import crowded_shapes, find_motifs, unfamiliar
from ase_orbml.models.conjugation.graph import Batch, BondGraph, collate, perceive_graphs
from ase_orbml.models.conjugation.network import ConjugationNetwork, Start
from ase_orbml.models.conjugation.readout import PROPERTIES, Result
from ase_orbml.models.file import WEIGHTS, ModelFile, read_of_kind, spelled_out
from ase_orbml.models.levels import WIDEST, Level, LevelModel, distance_from_training, with_gap
from ase_orbml.models.seeding import seeded

KIND = "conjugation"
SHIPPED = WEIGHTS / "conjugation.safetensors"
OFFERED_PROPERTIES = (*PROPERTIES, "singlet_triplet")
# Each kind has error bars of its own, and a model that has none for the excitations did not learn them.
PROPERTY_KINDS = {"properties": slice(0, 4), "excitations": slice(4, 7)}
# eV. The narrowest half-widths for a molecule with an unfamiliar motif.
UNFAMILIAR_LEVELS = np.array([1.0, 1.0, 1.5])
UNFAMILIAR_PROPERTIES = np.array([0.5, 0.5, 1.0, 1.0, 1.5, 1.0, 1.0])
# eV. The labels end at about 200 heavy atoms, and a longer chain's levels may still move by this much.
_BEYOND_LABELS = 0.1
# Heavy atoms, between which that doubt sets in. An endless chain has all of it.
_LONG, _VERY_LONG = 150, 400
# Matrix elements in one pass, padding included. On a CPU, a larger batch falls out of the cache.
_BATCH_ELEMENTS = 50_000
# eV. Networks that agree more closely than this do so by chance.
_LEAST_SPREAD = 0.02


class Outputs(NamedTuple):
    """(networks, m, ...) each, as in `Result`."""

    energies: np.ndarray
    properties: np.ndarray
    log_errors: np.ndarray
    summaries: np.ndarray


class Estimate(NamedTuple):
    """What the ensemble says of q quantities of m molecules, before calibration.

    Attributes:
        values: (m, levels, q), with one level for the properties.
        spread, log_errors: (m, q) the networks' standard deviation, and their own error estimate.
        summaries: (m, d); sizes: (m,) heavy atoms.
    """

    values: np.ndarray
    spread: np.ndarray
    log_errors: np.ndarray
    summaries: np.ndarray
    sizes: np.ndarray

    def part(self, quantities: slice) -> "Estimate":
        values, spread, log_errors = (own[..., quantities] for own in self[:3])
        return self._replace(values=values, spread=spread, log_errors=log_errors)


@dataclass(frozen=True)
class ErrorBars:
    """For one kind of prediction.

    Attributes:
        center, whitening: (d,) and (d, d) of the training molecules' summaries.
        slopes: (4,) of the log half-width on the `signals`.
        scales: (q,) the half-widths where all signals are zero.
    """

    center: np.ndarray
    whitening: np.ndarray
    slopes: np.ndarray
    scales: np.ndarray

    def signals(self, estimate: Estimate) -> np.ndarray:
        """(m, q, 4) the logs of the distance from training, the error estimate, the spread and the size."""
        distance = distance_from_training(estimate.summaries, self.center, self.whitening)
        spread = np.log(estimate.spread + _LEAST_SPREAD)
        columns = distance[:, None], estimate.log_errors, spread, np.log(estimate.sizes)[:, None]
        return np.stack(np.broadcast_arrays(*columns), axis=2)

    def half_widths(self, estimate: Estimate) -> np.ndarray:
        return np.minimum(self.scales * np.exp(self.signals(estimate) @ self.slopes), WIDEST)


class Relaxed(NamedTuple):
    """For m relaxed molecules: values and half-widths, and each one's unfamiliar motifs."""

    values: np.ndarray
    half_widths: np.ndarray
    unfamiliar: list[list[str]]


@dataclass(eq=False)
class ConjugationModel(LevelModel):
    """Attributes:
    gga_bases: the basis sets whose relaxed levels are those at a GGA functional's minimum.
    property_level: the level of theory of the properties, or "" if they were not trained.
    property_gga: whether the properties are read from the molecule at such a minimum.
    error_bars: for "given/BASIS", "relaxed/BASIS" and each of PROPERTY_KINDS.
    motifs: for "levels" and "properties", how many DFT-labelled training molecules have each motif.
    """

    networks: list[ConjugationNetwork]
    architecture: dict[str, Any]
    levels: list[Level]
    elements: list[int]
    gga_bases: list[str] = field(default_factory=list)
    property_level: str = ""
    property_gga: bool = False
    error_bars: dict[str, ErrorBars] = field(default_factory=dict)
    motifs: dict[str, dict[str, int]] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def untrained(
        cls, architecture: dict[str, Any], levels: list[Level], elements: list[int], seeds: Sequence[int]
    ) -> "ConjugationModel":
        networks = [
            seeded(lambda: ConjugationNetwork(len(levels), **architecture), seed, KIND) for seed in seeds
        ]
        return cls(networks, spelled_out(ConjugationNetwork, architecture), levels, elements)

    @classmethod
    def read(cls, path: str | os.PathLike[str] | None = None) -> "ConjugationModel":
        """The model in a file, or the shipped one."""
        return cls.from_file(read_of_kind(SHIPPED if path is None else path, KIND, "a conjugation model"))

    @classmethod
    def from_file(cls, file: ModelFile) -> "ConjugationModel":
        # Formats up to 6 lack these two.
        meta: dict[str, Any] = {"property_gga": False} | file.meta
        architecture = {"converging": False} | meta["architecture"]
        arrays = file.arrays
        levels = [Level(**row) for row in meta["levels"]]
        model = cls.untrained(architecture, levels, meta["elements"], range(meta["networks"]))
        for k, network in enumerate(model.networks):
            names = network.state_dict()
            network.load_state_dict({name: torch.tensor(arrays[f"network.{k}.{name}"]) for name in names})
        for kind in meta["error_bars"]:
            parts = {name: arrays[f"error_bars.{kind}.{name}"] for name in ErrorBars.__annotations__}
            model.error_bars[kind] = ErrorBars(**parts)
        return replace(model, **{name: meta[name] for name in _PLAIN_FIELDS})

    def to_file(self) -> ModelFile:
        """Weights are stored in half precision. Calibrate what is read back."""
        arrays = {
            f"network.{k}.{name}": value.cpu().numpy().astype(np.float16 if "weight" in name else np.float32)
            for k, network in enumerate(self.networks)
            for name, value in network.state_dict().items()
        }
        for kind, bars in self.error_bars.items():
            arrays |= {f"error_bars.{kind}.{name}": value for name, value in vars(bars).items()}
        meta = {
            "architecture": self.architecture,
            "levels": [vars(level) for level in self.levels],
            "elements": self.elements,
            "networks": len(self.networks),
            "error_bars": list(self.error_bars),
        }
        return ModelFile(KIND, meta | {name: getattr(self, name) for name in _PLAIN_FIELDS}, arrays)

    def to(self, device: str) -> Self:
        device = resolve_device(device, portable=True)
        for network in self.networks:
            network.to(device)
        return self

    def predict(
        self, numbers: np.ndarray, positions: np.ndarray, n_atoms: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        graphs = perceive_graphs(numbers, positions, n_atoms)
        values, widths = self.given_levels(graphs)
        return values, np.maximum(widths, self.least_widths(graphs)[:, None])

    def given_levels(self, graphs: Sequence[BondGraph]) -> tuple[np.ndarray, np.ndarray]:
        """As `predict`, with no regard to unfamiliar motifs."""
        estimate = self.estimate_levels(graphs, given=True)
        widths = [self._half_widths(f"given/{level.basis}", estimate) for level in self.levels]
        return estimate.values, np.stack(widths, axis=1)

    def least_widths(self, graphs: Sequence[BondGraph]) -> np.ndarray:
        """(m, 3) what unfamiliar motifs alone make of the levels' half-widths."""
        return _floor(self._unfamiliar(map(find_motifs, graphs), "levels"), UNFAMILIAR_LEVELS)

    def relaxed(self, graphs: Sequence[BondGraph], basis: str) -> tuple[Relaxed, Relaxed | None]:
        """The (m, levels, 3) levels, of which those in `basis` hold, and any `properties`, in one pass."""
        gga = basis in self.gga_bases
        outputs = self._run(graphs, False, gga)
        found = list(map(find_motifs, graphs))
        estimate = self._level_estimate(graphs, outputs)
        unknown = self._unfamiliar(found, "levels")
        motifs = [own + crowded_shapes(graph) for own, graph in zip(unknown, graphs)]
        widths = _widened(self._half_widths(f"relaxed/{basis}", estimate), graphs)
        levels = Relaxed(estimate.values, np.fmax(widths, _floor(motifs, UNFAMILIAR_LEVELS, np.nan)), motifs)
        if not self.property_level:
            return levels, None
        if others := [k for k, graph in enumerate(graphs) if gga != self.property_gga or graph.cis.any()]:
            for shared, own in zip(outputs, self._run_for_properties([graphs[k] for k in others])):
                shared[:, others] = own
        return levels, self._properties(graphs, outputs, found)

    def properties(self, graphs: Sequence[BondGraph]) -> Relaxed:
        """(m, len(OFFERED_PROPERTIES)) values and half-widths."""
        if not self.property_level:
            raise ValueError("the model was trained on no reorganisation or ionisation energies")
        return self._properties(graphs, self._run_for_properties(graphs), map(find_motifs, graphs))

    def estimate_levels(
        self, graphs: Sequence[BondGraph], *, given: bool, gga: bool | np.ndarray = False
    ) -> Estimate:
        return self._level_estimate(graphs, self._run(graphs, given, gga))

    def estimate_properties(self, graphs: Sequence[BondGraph]) -> Estimate:
        return _property_estimate(self._run_for_properties(graphs), self._seen_sizes(graphs))

    def _properties(
        self, graphs: Sequence[BondGraph], outputs: Outputs, found: Iterable[frozenset[str]]
    ) -> Relaxed:
        estimate = _property_estimate(outputs, self._seen_sizes(graphs))
        motifs = self._unfamiliar(found, "properties")
        by_kind = [self._half_widths(kind, estimate.part(own)) for kind, own in PROPERTY_KINDS.items()]
        widths = np.fmax(_widened(np.hstack(by_kind), graphs), _floor(motifs, UNFAMILIAR_PROPERTIES, np.nan))
        values = estimate.values[:, 0]
        if "excitations" not in self.error_bars:
            values[:, PROPERTY_KINDS["excitations"]] = widths[:, PROPERTY_KINDS["excitations"]] = np.nan
        return Relaxed(values, widths, motifs)

    def _level_estimate(self, graphs: Sequence[BondGraph], outputs: Outputs) -> Estimate:
        values = with_gap(outputs.energies)
        spread = values[:, :, self.levels.index(self.offered[0])].std(0)
        log_errors = outputs.log_errors[..., :3].mean(0)
        return Estimate(values.mean(0), spread, log_errors, outputs.summaries[0], self._seen_sizes(graphs))

    def _seen_sizes(self, graphs: Sequence[BondGraph]) -> np.ndarray:
        return _sizes(graphs).clip(max=LARGEST_SIZE) if self.networks[0].converging else _sizes(graphs)

    def _run_for_properties(self, graphs: Sequence[BondGraph]) -> Outputs:
        # Their labels state no configuration.
        plain = [replace(graph, cis=np.zeros_like(graph.cis)) for graph in graphs]
        return self._run(plain, False, self.property_gga)

    def _run(self, graphs: Sequence[BondGraph], given: bool, gga: bool | np.ndarray) -> Outputs:
        device = self.networks[0].readout.offset.device
        flags = np.broadcast_to(gga, len(graphs))
        groups = list(size_groups(_sizes(graphs)))
        parts = []
        for rows in groups:
            own = [graphs[k] for k in rows]
            batch = collate(own, np.full(len(rows), given), flags[rows], device)
            with torch.inference_mode():
                results = self._results(own, batch, self.networks[0].start(batch))
            wanted = zip(*((r.energies, r.properties, r.log_errors, r.summary) for r in results))
            parts.append([torch.stack(tensors).cpu().numpy() for tensors in wanted])
        order = np.argsort(np.concatenate(groups))
        return Outputs(*(np.concatenate(arrays, axis=1)[:, order].astype(float) for arrays in zip(*parts)))

    def _results(self, graphs: Sequence[BondGraph], batch: Batch, start: Start) -> list[Result]:
        """Each network's. `batch`: the graphs, collated."""
        return [network(batch, start).result for network in self.networks]

    def _half_widths(self, kind: str, estimate: Estimate) -> np.ndarray:
        if kind not in self.error_bars:
            return np.full(estimate.spread.shape, np.nan)
        return self.error_bars[kind].half_widths(estimate)

    def _unfamiliar(self, found: Iterable[frozenset[str]], kind: str) -> list[list[str]]:
        return [unfamiliar(motifs, self.motifs[kind]) for motifs in found]


@cache
def shipped_model() -> ConjugationModel:
    """On the CPU. Its users share it, so none may move it."""
    return ConjugationModel.read()


_PLAIN_FIELDS = ("gga_bases", "property_level", "property_gga", "motifs", "provenance")


def with_splitting(properties: np.ndarray) -> np.ndarray:
    """(..., PROPERTIES) to (..., OFFERED_PROPERTIES). In TD-DFT no singlet is below its triplet."""
    others, singlet, triplet = np.split(properties, [-2, -1], axis=-1)
    singlet = np.where(singlet < triplet, triplet, singlet)
    return np.concatenate([others, singlet, triplet, singlet - triplet], axis=-1)


def _property_estimate(outputs: Outputs, sizes: np.ndarray) -> Estimate:
    values = with_splitting(outputs.properties.mean(0))[:, None]
    spread = with_splitting(outputs.properties).std(0)
    # The splitting's error is mostly the singlet's.
    log_errors = outputs.log_errors.mean(0)[:, 3:][:, [*range(len(PROPERTIES)), PROPERTIES.index("singlet")]]
    return Estimate(values, spread, log_errors, outputs.summaries[0], sizes)


def _sizes(graphs: Sequence[BondGraph]) -> np.ndarray:
    return np.array([len(graph) for graph in graphs])


def size_groups(sizes: np.ndarray) -> Iterator[list[int]]:
    """The molecules' indices, in batches of like size."""
    rows: list[int] = []
    for row in np.argsort(sizes, kind="stable").tolist():
        if rows and (len(rows) + 1) * (sizes[row] + 1) ** 2 > _BATCH_ELEMENTS:
            yield rows
            rows = []
        rows.append(row)
    yield rows


def _widened(widths: np.ndarray, graphs: Sequence[BondGraph]) -> np.ndarray:
    sizes = [_VERY_LONG if graph.is_endless else len(graph) for graph in graphs]
    return np.hypot(widths, np.interp(sizes, [_LONG, _VERY_LONG], [0, _BEYOND_LABELS])[:, None])


def _floor(motifs: list[list[str]], widths: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    return np.where(np.array([bool(found) for found in motifs])[:, None], widths, otherwise)
