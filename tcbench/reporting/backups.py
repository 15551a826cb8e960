"""Numbered backups of a file that is about to be replaced."""

import shutil
from itertools import count
from pathlib import Path


def create_backup(path: Path) -> Path:
    """Copies `path` to the first unused name `NAME.~N~`, the form that `cp --backup=numbered` uses."""
    for number in count(1):
        backup = path.with_name(f"{path.name}.~{number}~")
        try:
            backup.touch(0o600, exist_ok=False)
        except FileExistsError:
            continue
        break
    try:
        shutil.copy2(path, backup)
    except BaseException:
        backup.unlink()
        raise
    return backup
