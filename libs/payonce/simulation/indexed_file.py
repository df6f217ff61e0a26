"""An append-only file of JSON lines that can be read by line or by key."""

import os
from array import array
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel

E = TypeVar("E", bound=BaseModel)
_BUCKETS = 1 << 20


class IndexedFile(Generic[E]):
    """The index takes 8 bytes for each line and 12 for each key. A dict would take ten times as much.

    `append` gives each line to the operating system before it returns, so a killed process loses none.
    """

    def __init__(
        self,
        path: Path,
        model: type[E],
        keys: Callable[[E], Iterable[str | None]],
        on_entry: Callable[[int, E], None] | None = None,
    ) -> None:
        self._path, self._model, self._keys, self._on_entry = path, model, keys, on_entry
        self._file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._offsets = array("Q", [0])
        # These arrays are a hash table with chaining. Slot 0 marks the end of a chain.
        self._heads = array("I", bytes(4 * _BUCKETS))
        self._hashes, self._lines, self._next = array("I", [0]), array("I", [0]), array("I", [0])

    def load(self) -> None:
        with self._path.open("rb") as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._index(self._model.model_validate_json(line), len(line))
        # A half-written last line can be dropped, because no caller was answered before it was complete.
        os.ftruncate(self._file, self._offsets[-1])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, line: int) -> E:
        start = self._offsets[line]
        return self._model.model_validate_json(os.pread(self._file, self._offsets[line + 1] - start, start))

    def append(self, entry: E) -> None:
        line = entry.__pydantic_serializer__.to_json(entry, exclude_defaults=True) + b"\n"
        if os.write(self._file, line) < len(line):
            os.ftruncate(self._file, self._offsets[-1])
            raise OSError(f"No room left for {self._path}")
        self._index(entry, len(line))

    def find(self, key: str) -> list[E]:
        """Returns the entries with this key, oldest first."""
        return [entry for line in self.candidates(key) if key in self._keys(entry := self[line])]

    def candidates(self, key: str) -> list[int]:
        """Returns the lines that may have this key. It does not read the file."""
        wanted = hash(key) & 0xFFFFFFFF
        lines = set()
        slot = self._heads[wanted % _BUCKETS]
        while slot:
            if self._hashes[slot] == wanted:
                lines.add(self._lines[slot])
            slot = self._next[slot]
        return sorted(lines)

    def _index(self, entry: E, size: int) -> None:
        line = len(self._offsets) - 1
        self._offsets.append(self._offsets[-1] + size)
        for key in self._keys(entry):
            if key:
                hashed = hash(key) & 0xFFFFFFFF
                self._next.append(self._heads[hashed % _BUCKETS])
                self._heads[hashed % _BUCKETS] = len(self._hashes)
                self._hashes.append(hashed)
                self._lines.append(line)
        if self._on_entry:
            self._on_entry(line, entry)
