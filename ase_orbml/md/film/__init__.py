"""Amorphous films, from molecules."""
