"""The manual's quick recipes run as typed, and print what their pages show."""

import os
import re
import runpy
import sys
from pathlib import Path

import pytest

RECIPES = Path(__file__).parents[2] / "docs/recipes"
renewed = runpy.run_path(str(RECIPES / "renew.py"))["renewed"]


def words(text):
    return re.findall(r"[^\W\d_]+", text)


@pytest.mark.parametrize("name", ["md", "ofet", "solar-cell"])
def test_a_recipe_gives_its_output_and_its_picture(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    page = RECIPES / f"{name}.md"
    assert words(renewed(page, tmp_path)) == words(page.read_text("utf-8"))
    assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
