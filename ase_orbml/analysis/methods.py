"""The methods paragraph of a mobility, with its references."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ase_orbml.models.conjugation.model import shipped_model
from ase_orbml.models.coupling.model import LEVEL_OF_THEORY
from ase_orbml.transport.mobility.film.levels import GAS_CORRECTION
from ase_orbml.transport.mobility.kubo import KUBO
from ase_orbml.transport.mobility.localization import LOCALIZATION
from ase_orbml.transport.mobility.rates import GOLDEN_RULE, JORTNER, MARCUS

REFERENCES = {
    "ase": "A. H. Larsen et al., J. Phys.: Condens. Matter 29, 273002 (2017), doi:10.1088/1361-648X/aa680e",
    "bhat": "V. Bhat, P. Sornberger, B. S. S. Pokuri, R. Duke, B. Ganapathysubramanian and C. Risko, "
    "Chem. Sci. 14, 203 (2023), doi:10.1039/d2sc04676h",
    "fetherolf": "J. H. Fetherolf, D. Golež and T. C. Berkelbach, A unification of the Holstein polaron and "
    "dynamic disorder pictures of charge transport in organic semiconductors, arXiv:1910.04644",
    "fratini": "S. Fratini, D. Mayou and S. Ciuchi, Adv. Funct. Mater. 26, 2292 (2016)",
    "iikura": "H. Iikura, T. Tsuneda, T. Yanai and K. Hirao, J. Chem. Phys. 115, 3540 (2001), "
    "doi:10.1063/1.1383587",
    "jorgensen": "W. L. Jorgensen, D. S. Maxwell and J. Tirado-Rives, J. Am. Chem. Soc. 118, 11225 (1996), "
    "doi:10.1021/ja9621760",
    "jortner": "J. Jortner, J. Chem. Phys. 64, 4860 (1976), doi:10.1063/1.432142",
    "marcus": "R. A. Marcus, Rev. Mod. Phys. 65, 599 (1993), doi:10.1103/RevModPhys.65.599",
    "thole": "B. T. Thole, Chem. Phys. 59, 341 (1981), doi:10.1016/0301-0104(81)85176-2",
    "valeev": "E. F. Valeev, V. Coropceanu, D. A. da Silva Filho, S. Salman and J.-L. Brédas, "
    "J. Am. Chem. Soc. 128, 9882 (2006), doi:10.1021/ja061827h",
}
_MASTER_EQUATION = "The master equation of one carrier was solved on the periodic network, with"
# A reference stands as [@its_key].
_THEORIES = {
    KUBO: "Polaron Kubo theory shares the inner λ among the molecule's normal modes by the coupling model's "
    "gradient. Each mode is split into a slow part, which is disorder, and a fast part, which dresses the "
    "carrier and narrows the couplings [@fetherolf]. The split reproduces the quantum golden rule for weak "
    "couplings. The Kubo formula was evaluated on disordered lattices with a relaxation time τ, as in "
    "transient localisation [@fratini].",
    GOLDEN_RULE: f"{_MASTER_EQUATION} the rates of the quantum golden rule for displaced harmonic modes "
    "[@jortner]. The coupling model's gradient shares the inner λ among them, and the outer λ is classical.",
    MARCUS: f"{_MASTER_EQUATION} Marcus rates [@marcus].",
    JORTNER: f"{_MASTER_EQUATION} Marcus-Levich-Jortner rates [@jortner].",
    LOCALIZATION: "Transient localisation lets a thermal carrier spread in each frozen snapshot "
    "for a relaxation time τ [@fratini].",
}
_MOTIONS = ("harmonic phonons", "force-field dynamics")
_SCREENING = {
    "induced": ", screened by Thole-damped induced dipoles [@thole]",
    "scaled": ", scaled by the screening that Thole-damped induced dipoles [@thole] give in the first frame",
    "none": "",
}


def methods(summaries: Sequence[Mapping[str, Any]]) -> tuple[str, list[str]]:
    """The paragraph and its numbered references, for `MobilityResult.summary`s that share their options."""
    text = " ".join([*_of_the_hamiltonian(summaries), *_of_the_transport(summaries)])
    citation = re.compile(rf"\[@({'|'.join(REFERENCES)})\]")
    cited = list(dict.fromkeys(citation.findall(text)))
    return citation.sub(lambda key: f"[{cited.index(key[1]) + 1}]", text), [REFERENCES[key] for key in cited]


def _of_the_hamiltonian(summaries: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    first = summaries[0]
    options = first["options"]
    yield f"Mobilities at {first['temperature']:g} K come from ase_orbml {first['version']} and ASE [@ase]."
    model = (
        f"the model {Path(options['model']).name}"
        if options["model"]
        else "a learned tight-binding model, which was trained on orthogonalised fragment-orbital couplings "
        f"[@valeev] at {LEVEL_OF_THEORY} [@iikura]"
    )
    yield f"Transfer couplings V and site energies were predicted by {model}."
    scaled = f", and V was multiplied by {options['scale']:g}" if options["scale"] != 1 else ""
    yield f"Molecules couple if their atoms come within {options['cutoff']:g} Å{scaled}."
    if _mention(summaries, "reasons", "superexchange"):
        yield "In a co-crystal, V includes second-order superexchange through the other species' levels."
    if options["electrostatics"]:
        charges = "learned" if options["charges"] is None else "the given"
        yield (
            f"Site energies include the field of the other molecules' atoms, with {charges} partial charges"
            f"{_SCREENING[options['polarization']]}."
        )
    if options["offsets"]:
        yield "The given offsets were added to them."


def _of_the_transport(summaries: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    if any(own["reorganization_error"] for own in summaries):
        yield (
            "Inner reorganisation energies λ were predicted from the bond graph, by a model that was trained "
            f"on the OCELOT chromophores [@bhat] at {shipped_model().property_level}."
        )
    elif any(own["reorganization_energies"] for own in summaries):
        yield "The inner reorganisation energy λ was given."
    if len(sources := {own["source"] for own in summaries}) == 1:
        yield f"The disorder comes from {sources.pop()}."
    if motions := [name for name in _MOTIONS if _mention(summaries, "source", name)]:
        yield (
            f"Thermal motion, by {' or '.join(motions)}, used a generic force field in the manner of OPLS-AA "
            "[@jorgensen] and the given cell, without thermal expansion."
        )
    yield from (text for name, text in _THEORIES.items() if _mention(summaries, "recommended", name))
    if film := summaries[0]["film"]:
        yield from _of_the_film(film, summaries[0]["ionization_energy"] is not None)
    elif any(own["interval"] for own in summaries):
        yield (
            "The 95% interval combines the statistical error with the models' errors of V and λ. It leaves "
            "out the error of the theory, and traps, grain boundaries and contacts."
        )


def _of_the_film(film: Mapping[str, Any], has_levels: bool) -> Iterator[str]:
    carriers = film["carrier_density"]
    filling = f"{carriers:.3g} carriers per cm³, in the mean field" if carriers else "a lone carrier"
    yield (
        f"The network was a lattice of {film['lattice']:,} molecules that repeats the film's couplings, with "
        "Gaussian site energies of the film's frozen variance and spatial correlation. The result is for "
        f"{filling}, in equilibrium."
    )
    yield "The frozen part of each conformer's variance was taken off a predicted λ."
    yield (
        "The 95% interval combines the film's statistical error with the models' errors of V, λ and the "
        "disorder. It leaves out the errors of the morphology and the theory, and impurities."
    )
    if has_levels:
        yield (
            "Ionisation energies and electron affinities add the conformer's shift, the polarisation and the "
            f"electrostatic potential to predicted gas-phase values [@bhat]. The first were raised by "
            f"{GAS_CORRECTION} eV to match gas-phase measurements. Onsets lie two standard deviations from "
            "the vibrationally broadened peaks, near the surface."
        )


def _mention(summaries: Sequence[Mapping[str, Any]], key: str, words: str) -> bool:
    return any(words in str(own[key]) for own in summaries)
