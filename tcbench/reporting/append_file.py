"""A file with constant-time appends that stays valid if the process is killed or a write fails."""

import os
import shutil
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryDirectory
from typing import BinaryIO, NamedTuple

from tcbench.reporting.backups import create_backup
from tcbench.reporting.output_paths import build_hidden_prefix

_MAX_SPOOLED_BYTES = 2**20


class _Edit(NamedTuple):
    offset: int
    content: bytes
    overwrites: bool = False  # if false, `content` is inserted at `offset`


class AppendFile:
    """Double-buffers `path` in a hidden directory: the unpublished copy is updated and then published.

    The file at `path` changes only by atomic renames, and not at all before the first `append`. Its head
    can grow too, into whitespace padding before the last `closing_size` bytes of the head.

    Content at `path` that this object did not write is backed up before it is replaced, unless
    `is_continuation` says that the new file carries over the existing one.
    """

    def __init__(
        self, path: Path, head: bytes, tail: bytes, closing_size: int = 0, is_continuation: bool = False
    ) -> None:
        self.backups: list[Path] = []
        self._path = path.resolve()  # preserves a symbolic link
        self._own_identity = _get_identity(self._path) if is_continuation else None
        self._workspace = _create_workspace(self._path)
        self._directory = Path(self._workspace.name)
        self._closing_size = closing_size
        self._head_size, self._body_size, self._padding_size = len(head), 0, 0
        self._pending_edits = {self._directory / name: [_Edit(0, head + tail)] for name in "ab"}
        self._published: tuple[Path, int] | None = None  # the copy's path and head size

    def append(self, entry: bytes) -> None:
        self._queue_edit(_Edit(self._head_size + self._body_size, entry))
        self._body_size += len(entry)
        self._flush_edits()

    def extend_head(self, text: bytes) -> None:
        padding_end = self._head_size - self._closing_size
        start = padding_end - self._padding_size
        if len(text) > self._padding_size:
            # Inserting padding moves the entire body, so double the head size to amortize the cost.
            added_size = self._head_size + len(text)
            self._queue_edit(_Edit(padding_end, b" " * added_size))
            self._head_size += added_size
            self._padding_size += added_size
        self._queue_edit(_Edit(start, text, overwrites=True))
        self._padding_size -= len(text)
        if self._published:
            self._flush_edits()

    def replace_head(self, head: bytes) -> None:
        """Copies the entire file. Only `close` may be called afterwards."""
        if not self._published:
            return
        published_path, head_size = self._published
        final = self._directory / "final"
        with published_path.open("rb") as source, final.open("wb") as target:
            target.write(head)
            source.seek(head_size)
            shutil.copyfileobj(source, target)
        self._publish_copy(final)

    def close(self) -> None:
        self._workspace.cleanup()

    def _queue_edit(self, edit: _Edit) -> None:
        for edits in self._pending_edits.values():
            edits.append(edit)

    def _flush_edits(self) -> None:
        back_buffer = next(
            copy for copy in self._pending_edits if not self._published or copy != self._published[0]
        )
        back_buffer.touch()
        with back_buffer.open("r+b") as file:
            for edit in self._pending_edits[back_buffer]:
                self._apply_edit(edit, file)
        self._pending_edits[back_buffer].clear()
        self._published = back_buffer, self._head_size
        self._publish_copy(back_buffer)

    def _apply_edit(self, edit: _Edit, file: BinaryIO) -> None:
        with SpooledTemporaryFile(_MAX_SPOOLED_BYTES, dir=self._workspace.name) as remainder:
            if not edit.overwrites:
                file.seek(edit.offset)
                shutil.copyfileobj(file, remainder)
                remainder.seek(0)
            file.seek(edit.offset)
            file.write(edit.content)
            shutil.copyfileobj(remainder, file)

    def _publish_copy(self, copy: Path) -> None:
        link_path = self._directory / "next"
        link_path.unlink(missing_ok=True)
        try:
            os.link(copy, link_path)
        except OSError:  # some network and FAT file systems have no hard links
            shutil.copyfile(copy, link_path)
        if self._path.exists():
            shutil.copymode(self._path, link_path)
            if _get_identity(self._path) != self._own_identity and self._path.stat().st_size:
                self.backups.append(create_backup(self._path))
        link_path.replace(self._path)
        self._own_identity = _get_identity(self._path)


def _get_identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_size


def _create_workspace(path: Path) -> TemporaryDirectory[str]:
    return TemporaryDirectory(
        prefix=_build_workspace_prefix(path), dir=path.parent, ignore_cleanup_errors=True
    )


def delete_workspaces(path: Path) -> None:
    """Deletes the workspaces that killed runs left for `path`. Those of other paths may be in use."""
    path = path.resolve()
    for directory in path.parent.glob(f"{_build_workspace_prefix(path)}*"):
        shutil.rmtree(directory, ignore_errors=True)


def _build_workspace_prefix(path: Path) -> str:
    return f"{build_hidden_prefix(path)}-"
