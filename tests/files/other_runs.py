"""Another process that is in the middle of a run."""

import subprocess
import sys
from contextlib import contextmanager

_HOLD = """
import sys
from ase_orbml.output import check_new, run_scope
with run_scope():
    check_new(sys.argv[1], overwrite=True)
    print(flush=True)
    sys.stdin.read()
"""


@contextmanager
def claimed_elsewhere(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _HOLD, path], **pipes) as other:
        assert other.stdout.readline()
        yield other
