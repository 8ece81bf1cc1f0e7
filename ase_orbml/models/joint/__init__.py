"""The joint model: the conjugation network, told what the orbital network sees of a geometry."""
