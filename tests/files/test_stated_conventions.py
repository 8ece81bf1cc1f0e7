"""What a file says about its own axes, units and parts is obeyed."""

import numpy as np
import pytest
import texts
from samples import rotated

from ase_orbml.md import naphthalene_crystal
from ase_orbml.structure.frames import read_frame, read_frames


def pdb_with_scale(crystal, reciprocal):
    cell, *atoms = texts.pdb(crystal).splitlines()
    scale = [
        f"SCALE{k + 1}    {x:10.6f}{y:10.6f}{z:10.6f}     {0:10.5f}" for k, (x, y, z) in enumerate(reciprocal)
    ]
    return "\n".join([cell, *scale, *atoms, ""])


def test_scale_lines_turn_a_pdb_cell_unless_they_belong_to_no_such_cell(tmp_path, rng):
    path = tmp_path / "crystal.pdb"
    standard = naphthalene_crystal()
    turned = rotated(standard, rng)
    for crystal, reciprocal in (
        (turned, turned.cell.reciprocal()),
        (standard, standard.cell.reciprocal()),
        (standard, np.eye(3)),
        (standard, turned.cell.reciprocal() / 1.2),
    ):
        path.write_text(pdb_with_scale(crystal, reciprocal))
        assert read_frame(path).cell.array == pytest.approx(crystal.cell.array, abs=2e-3)


def dump(atoms, header, length=1.0, mass=1.0):
    lines = [*header, "ITEM: TIMESTEP", "0", "ITEM: NUMBER OF ATOMS", str(len(atoms))]
    lines += ["ITEM: BOX BOUNDS pp pp pp", *[f"0 {30 / length}"] * 3, "ITEM: ATOMS id element mass x y z"]
    for k, (weight, (x, y, z)) in enumerate(zip(atoms.get_masses() / mass, atoms.positions / length)):
        lines.append(f"{k + 1} C {weight} {x} {y} {z}")
    return "\n".join([*lines, ""])


@pytest.mark.parametrize(
    ("style", "length", "mass", "time"),
    [("real", 1, 1, 0.02), ("metal", 1, 1, 20), ("nano", 10, 602214.1, 2e4), ("electron", 0.529177, 1, 0.02)],
)
def test_a_dump_has_its_units_its_times_and_the_elements_of_its_masses(style, length, mass, time, tmp_path):
    atoms = naphthalene_crystal()
    headers = ["ITEM: UNITS", style, "ITEM: TIME", "0"], ["ITEM: TIME", "20"]
    (tmp_path / "md.dump").write_text("".join(dump(atoms, header, length, mass) for header in headers))
    frames = list(read_frames(tmp_path / "md.dump"))
    assert [frame.info["time_ps"] for frame in frames] == pytest.approx([0, time])
    assert frames[1].get_chemical_formula() == "C20H16"
    assert frames[1].positions == pytest.approx(atoms.positions, abs=1e-4)
    assert frames[1].cell.lengths() == pytest.approx([30] * 3, abs=1e-4)


def test_a_time_without_units_is_left_out_and_other_units_are_refused(tmp_path):
    (path := tmp_path / "md.dump").write_text(dump(naphthalene_crystal(), ["ITEM: TIME", "20"]))
    assert "time_ps" not in read_frame(path).info
    path.write_text(dump(naphthalene_crystal(), ["ITEM: UNITS", "si"]))
    with pytest.raises(ValueError, match="units real or metal"):
        read_frame(path)


def test_a_shelx_file_takes_the_atoms_of_the_files_beside_it(tmp_path):
    crystal = naphthalene_crystal()
    head = [
        "TITL x",
        "CELL 0.71 " + " ".join(map(str, crystal.cell.cellpar())),
        "LATT -1",
        "SFAC C H",
        "UNIT 20 16",
    ]
    atoms = [
        f"{symbol}{k} {1 + (symbol == 'H')} {x:.5f} {y:.5f} {z:.5f} 11.0"
        for k, (symbol, (x, y, z)) in enumerate(
            zip(crystal.symbols, crystal.get_scaled_positions(wrap=False))
        )
    ]
    (folder := tmp_path / "downloaded").mkdir()
    for place in (tmp_path, folder):
        (place / "second").write_text("\n".join([*atoms[18:], "+second", "END", atoms[0], ""]))

    def read(*lines):
        (folder / "x.res").write_text("\n".join([*head, *lines, "HKLF 4", "END", ""]))
        return read_frame(folder / "x.res").get_chemical_formula()

    assert read("+second", *atoms[:18]) == read(*atoms, "+restraints.dfx") == "C20H16"
    for name in ("missing", "../second"):
        with pytest.raises(ValueError, match="not beside it"):
            read(*atoms[:18], f"+{name}")


@pytest.mark.parametrize(
    "lattice", ["[[20,1,0],[0,21,0],[0,0,22]]", "[ [20, 1, 0], [0, 21, 0], [0, 0, 22] ]"]
)
def test_a_lattice_may_stand_in_nested_brackets(lattice, tmp_path):
    (path := tmp_path / "n2.extxyz").write_text(f"2\nLattice={lattice} step=3\nN 0 0 0\nN 0 0 1.1\n")
    frame = read_frame(path)
    assert frame.cell.tolist() == [[20, 1, 0], [0, 21, 0], [0, 0, 22]] and frame.info["step"] == 3
