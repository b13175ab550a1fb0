"""Files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def whole_file(path: PathLike) -> Iterator[BinaryIO]:
    """Writes beside `path`, and takes its name only once the block has ended without an error."""
    given = Path(path).expanduser()
    require_writable(given)
    if given.exists() and not given.is_file():
        # A pipe or a device must be written to, not replaced.
        with given.open("wb") as file:
            yield file
        return
    final = given.resolve()
    draft = final.with_name(f".gdaccel-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if final.exists():
                shutil.copymode(final, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)


def require_writable(path: Path) -> None:
    folder = Path(os.path.realpath(path)).parent
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if not (path.exists() or folder.is_dir()):
        raise FileNotFoundError(f"cannot write {path}: the folder {folder} does not exist")
    needed = [path, folder] if path.is_file() else [path] if path.exists() else [folder]
    if not all(os.access(each, os.W_OK) for each in needed):
        raise PermissionError(f"cannot write {path}: permission denied")
