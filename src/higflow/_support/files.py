"""The write guard, through which every output file is written.

It locks the target, replaces neither an input nor an unrelated file, and writes atomically.
"""

import glob
import os
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from higflow._support.checks import validate_boolean
from higflow._support.locks import LockedError, hold_lock
from higflow.errors import InputError

type PathLike = str | os.PathLike[str]

TAG_LENGTH = 8  # of the random component of a temporary file's name
TEMPORARY_SUFFIX_PATTERN = f".{'[0-9a-f]' * TAG_LENGTH}.part"
TEMPORARY_FILE_PATTERN = f".*{TEMPORARY_SUFFIX_PATTERN}"

_input_identities: set[tuple[int, ...]] = set()
_input_identities_by_owner = WeakKeyDictionary[object, set[tuple[int, ...]]]()
_reservations: set[tuple[Path, int]] = set()  # (lock stem, thread id)


class FileType(NamedTuple):
    """A type of output file. A writer replaces only existing files that satisfy `predicate`."""

    name: str
    predicate: Callable[[Path], bool]


def register_input(path: PathLike, owner: object = None) -> None:
    """Protect the file at `path` from all writers in this process, until the file is modified.

    With an `owner`, the object read from `path`, protect it only from outputs derived from `owner`.
    """
    identity = _get_identity(Path(path).expanduser())
    if owner is None:
        _input_identities.add(identity)
    else:
        _input_identities_by_owner.setdefault(owner, set()).add(identity)


def validate_target(
    path: Path, file_type: FileType | None, overwrite: bool, owners: Iterable[object] = ()
) -> None:
    """Raise `InputError` if `path` exists and a writer of `file_type` must not replace it.

    `owners` are the objects that the output is derived from, as in `register_input`.
    """
    overwrite = validate_boolean("overwrite", overwrite)
    if not path.exists():
        return
    if not path.is_file():
        reason = "is not a regular file"
    elif file_type and path.stat().st_size and not file_type.predicate(path):
        reason = f"is not {file_type.name}"
    elif _is_input(path, owners):
        reason = "was read as an input"
    elif overwrite:
        return
    else:
        raise InputError(f"{path} exists: choose another path, or pass overwrite (--overwrite)")
    raise InputError(f"{path} exists and {reason}, so it is never replaced: choose another path")


@contextmanager
def reserve_output(path: PathLike, file_type: FileType, overwrite: bool = True) -> Iterator[Path]:
    """Lock and validate `path` before a long computation, and yield it.

    Until the block exits, only the calling thread can write to `path`, any number of times.
    """
    target = Path(path).expanduser()
    with _lock_target(target):
        validate_target(target, file_type, overwrite)
        _reservations.add(reservation := _get_reservation(target))
        try:
            yield target
        finally:
            _reservations.remove(reservation)


@contextmanager
def write_file_atomically(
    path: PathLike, file_type: FileType | None = None, overwrite: bool = True
) -> Iterator[Path]:
    """Lock `path`, and yield a temporary path that replaces it if the block raises no exception.

    Args:
        file_type: The type of existing file that may be replaced. None allows any type, and is
            only for the declared outputs of workflow rules, which Snakemake deletes beforehand.
        overwrite: If False, `path` must not exist.

    Raises:
        InputError: `path` is locked, or `validate_target` rejects it.
    """
    target = Path(path).expanduser()
    with nullcontext() if _get_reservation(target) in _reservations else _lock_target(target):
        validate_target(target, file_type, overwrite)
        pattern = f".{glob.escape(target.name)}{TEMPORARY_SUFFIX_PATTERN}"
        for stale_path in list(target.parent.glob(pattern)):
            with suppress(PermissionError):
                stale_path.unlink(missing_ok=True)
        temporary_path = target.with_name(f".{target.name}.{uuid.uuid4().hex[:TAG_LENGTH]}.part")
        try:
            temporary_path.touch()  # lets the cleanup find the lock file after SIGKILL
            yield temporary_path
            flush_to_disk(temporary_path)  # A full disk may only be reported at this point.
            # Other programs ignore the lock, and may have created the target during the block.
            validate_target(target, file_type, overwrite)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def write_text(path: PathLike, text: str, file_type: FileType | None = None) -> None:
    with write_file_atomically(path, file_type) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


@contextmanager
def lock_output_directory(directory: PathLike) -> Iterator[Path]:
    """Create and lock `directory`, and delete its stale temporary files (not recursively)."""
    path = Path(directory)
    with _lock_output(path, path / ".higflow"):
        remove_stale_temporary_files(path.glob(TEMPORARY_FILE_PATTERN))
        yield path


def remove_stale_temporary_files(temporary_paths: Iterable[Path]) -> None:
    """Delete each of `temporary_paths` whose target is not locked, if permissions allow it."""
    for path in list(temporary_paths):
        target = path.with_name(path.name[1:].rsplit(".", 2)[0])
        with suppress(LockedError, PermissionError), hold_lock(_get_lock_stem(target)):
            path.unlink(missing_ok=True)


@contextmanager
def _lock_target(target: Path) -> Iterator[None]:
    if target.is_dir():
        raise InputError(f"{target} exists and is a directory, but a file path is required")
    with _lock_output(target, _get_lock_stem(target)):
        yield


@contextmanager
def _lock_output(output_path: Path, lock_stem: Path) -> Iterator[None]:
    lock_stem.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(hold_lock(lock_stem))
        except LockedError as error:
            raise InputError(
                f"another run is writing to {output_path}: wait until it exits, or choose another "
                f"path. If no other run is active, delete {error}"
            ) from None
        yield


def _is_input(path: Path, owners: Iterable[object]) -> bool:
    identity = _get_identity(path)
    return identity in _input_identities or any(
        identity in _input_identities_by_owner.get(owner, ()) for owner in owners
    )


def _get_lock_stem(target: Path) -> Path:
    return target.parent.resolve() / f".{target.name}.higflow"


def _get_reservation(target: Path) -> tuple[Path, int]:
    return _get_lock_stem(target), threading.get_ident()


def _get_identity(path: Path) -> tuple[int, ...]:
    """Identify a file under any of its paths. The time and size distinguish reused inodes."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size
