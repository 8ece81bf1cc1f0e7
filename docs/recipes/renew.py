"""Run recipes in an empty folder, and put their real output and pictures into their pages.

python docs/recipes/renew.py docs/recipes/md.md ...
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

# Commands, and the block of their output if one follows.
STEP = re.compile(r"(```(sh|python)\n(.*?)```\n)(\n```text\n.*?```\n)?", re.S)
RUNNERS = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}


def renewed(page, folder):
    """The page's text with new output."""

    def run(step):
        command = [*RUNNERS[step[2]], step[3]]
        printed = subprocess.run(
            command, cwd=folder, stdout=subprocess.PIPE, encoding="utf-8", check=True
        ).stdout
        return step[1] + (f"\n```text\n{printed}```\n" if printed else "")

    return STEP.sub(run, page.read_text("utf-8"))


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]):
        with TemporaryDirectory() as folder:
            page.write_text(renewed(page, folder), "utf-8")
            shutil.copy(Path(folder, page.with_suffix(".png").name), page.parent)
