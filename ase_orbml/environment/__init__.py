"""What a molecule's surroundings add to its site energy."""

from ase_orbml.environment.potential import electrostatic_potential

__all__ = ["electrostatic_potential"]
