"""Writing files without losing any."""

import errno
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]

_CLAIM = ".orbml-claim"
# An unfinished run keeps its state beside its output, under the output's name and one of these.
SIDE_SUFFIXES = (".progress", ".checkpoint", _CLAIM)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Cluster file systems often have none.
_NO_LOCKS = (errno.ENOLCK, errno.ENOTSUP)


@dataclass
class _Run:
    """The files that a run reads, the existing ones that it means to replace, and those it has claimed."""

    inputs: list[PathLike]
    claims: ExitStack
    is_command: bool
    replaced: list[PathLike] = field(default_factory=list)
    claimed: set[str] = field(default_factory=set)
    clean_ups: list[Callable[[], None]] = field(default_factory=list)


_run: ContextVar[_Run | None] = ContextVar("run", default=None)


@contextmanager
def run_scope(inputs: Sequence[PathLike] = (), outputs: Sequence[PathLike] = ()) -> Iterator[None]:
    """A command, or a call that does a command's work. One inside another is part of it.

    `outputs` that clash with `inputs` or each other are refused. In the block, `check_new` claims an output
    until the block ends, and it and `replacing` refuse an input, whatever name the run derives for it.
    """
    if _run.get():
        yield
        return
    with ExitStack() as claims:
        run = _Run(list(inputs), claims, is_command=bool(outputs))
        claims.callback(_run.reset, _run.set(run))
        for number, output in enumerate(outputs):
            _check_not_input(output)
            if any(_same_file(output, earlier) for earlier in outputs[:number]):
                raise ValueError(f"two outputs cannot both be {output}")
            for side in (f"{os.fspath(output)}{suffix}" for suffix in SIDE_SUFFIXES):
                if any(_same_file(side, other) for other in (*inputs, *outputs)):
                    raise ValueError(
                        f"{side} is reserved for the progress of {output}: choose another output"
                    )
        yield
        for clean_up in run.clean_ups:
            clean_up()


def after_the_outputs(clean_up: Callable[[], None]) -> None:
    """Call it when the `run_scope` has ended without an error. Outside of one, never."""
    if run := _run.get():
        run.clean_ups.append(clean_up)


def check_new(path: PathLike, overwrite: bool, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work is done, an output that could not or should not be written, and claim it.

    A command's inputs are known from `run_scope`. `inputs` is for functions that Python users call.
    """
    path = Path(path)
    if not path.parent.is_dir():
        raise ValueError(f"the folder {path.parent} does not exist")
    if path.is_dir():
        raise ValueError(f"{path} is a folder, not a file")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a device or a pipe, not a file")
    _check_not_input(path, inputs)
    run = _run.get()
    if run and os.path.realpath(path) not in run.claimed:
        run.claims.enter_context(_claim(path))
        run.claimed.add(os.path.realpath(path))
    if not path.exists():
        return
    if not overwrite:
        raise ValueError(f"{path} exists: pass --overwrite to replace it")
    if run and run.is_command:
        _watch_reads()
        run.replaced.append(path)


def check_unclaimed(path: PathLike) -> None:
    """For a reader that cannot make sense of `path`: refuse it as unfinished if another run is writing it."""
    run = _run.get()
    is_ours = run is not None and os.path.realpath(path) in run.claimed
    if not is_ours and _claim_file(path).exists():
        with _claim(path):
            pass


@contextmanager
def _claim(path: PathLike) -> Iterator[None]:
    """The system's lock ends with the process, so the file that a kill leaves behind claims nothing."""
    from filelock import FileLock, Timeout

    side = _claim_file(path)
    lock = FileLock(side, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(f"another run is writing {path}: wait for it, or choose another output") from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    try:
        yield
    finally:
        with suppress(OSError):
            side.unlink()
        lock.release()


def _claim_file(path: PathLike) -> Path:
    return Path(os.path.realpath(path) + _CLAIM)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary path that takes the place of `path` in one step, unless the block fails."""
    # A name of its own, which no input and no other run can have.
    partial = Path(f"{os.fspath(path)}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        _check_not_input(path)
        # What it replaces, and the progress behind it, must not go before it is on the disk.
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno in _NO_ROOM or str(error.filename) == str(partial):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def spreadsheet_text(text: str) -> str:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    return (
        f"'{text}"
        if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
        else text
    )


def _check_not_input(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    run = _run.get()
    sources = [*inputs, *(run.inputs if run else ())]
    if os.path.isfile(path) and any(_same_file(path, source) for source in sources):
        raise ValueError(f"{path} is also an input: choose another output")


def _same_file(first: PathLike, second: PathLike) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)


@cache
def _watch_reads() -> None:
    """Find the inputs that no option names, such as a folder's files or a recipe's, as they are opened."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (run := _run.get()):
            path, mode, _ = arguments
            if mode in ("r", "rb") and isinstance(path, str | os.PathLike):
                run.inputs += [output for output in run.replaced if _same_file(path, output)]

    sys.addaudithook(note)
