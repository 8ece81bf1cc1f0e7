site_name: ase_orbml
strict: true
theme: readthedocs
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            docstring_options:
              # A docstring names several arguments in one entry, and leaves their types to the signature.
              warnings: false
nav:
  - Start: index.md
  - Recipes:
      - MD with Hamiltonians: recipes/md.md
      - An OFET crystal: recipes/ofet.md
      - An OLED film: recipes/oled.md
      - A solar-cell pair: recipes/solar-cell.md
      - A polaron: recipes/polaron.md
      - A tour in Python: guide.md
  - Tasks:
      - Screen molecules and polymers: screening.md
      - Orbital energies of a geometry: orbitals.md
      - Couplings of two molecules: couplings.md
      - Hamiltonians of an MD run: hamiltonian-files.md
      - Mobility: mobility.md
      - Amorphous films: films.md
      - Rank crystals: ranking.md
      - Co-crystals and blends: co-crystals.md
      - Charge dynamics: dynamics.md
      - Bands and plots: analysis.md
      - Reports: reports.md
  - Reference:
      - Conventions: conventions.md
      - Input files: input.md
      - Classes and commands: api.md
      - Docstrings: reference.md
  - Methods:
      - From a frame to a Hamiltonian: pipeline.md
      - The coupling model: methods/couplings.md
      - Site energies: materials/site-energies.md
      - Force field: materials/force-field.md
      - Transport theories: methods/transport.md
      - Films: methods/films.md
  - Benchmarks:
      - Speed: performance.md
      - Levels from SMILES: benchmarks/screening.md
      - Levels of a geometry: benchmarks/orbitals.md
      - Couplings: benchmarks/couplings.md
      - Crystals: benchmarks/crystals.md
      - Films: benchmarks/films.md
  - Training:
      - Data and labels: training/data.md
      - Orbital energies: training/orbitals.md
      - The conjugation model: training/conjugation.md
      - Coupling baselines: training/coupling-baselines.md
  - Contributing: contributing.md
