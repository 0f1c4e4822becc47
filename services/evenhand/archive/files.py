"""A backup on disk: Avro container files, and a manifest that names each with its checksum.

A file is never changed once the manifest names it, and the manifest is replaced last and at once. So a backup that
is interrupted, or copied while it runs, is the one before. Later releases must read all of this.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Final

import fastavro
import msgspec

from evenhand.bus import Stored
from evenhand.history import rows
from evenhand.journal import FORMAT
from evenhand.model.errors import EvenhandError

MANIFEST: Final = "manifest.json"

_LAYOUT: Final = 1
_HEADER: Final = {
    "type": "record",
    "name": "Header",
    "fields": [{"name": "name", "type": "string"}, {"name": "value", "type": "bytes"}],
}
_RECORD: Final = {
    "type": "record",
    "name": "evenhand.backup.Record",
    "fields": [
        {"name": "topic", "type": "string"},
        {"name": "value", "type": "bytes"},
        {"name": "headers", "type": {"type": "array", "items": _HEADER}},
    ],
}
_BLOCK_BYTES: Final = 1 << 20


class DamagedBackup(EvenhandError):
    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(f"The backup is damaged or incomplete: {path} {fault}. Use another copy.")


class File(msgspec.Struct, frozen=True):
    name: Annotated[str, msgspec.Meta(pattern=r"^[\w-]+\.avro$")]
    size: int
    sha256: str


class Manifest(msgspec.Struct):
    """`end` is where the backup has got to in the log that it is taken from."""

    end: rows.Position
    from_ns: int = 0  # The time up to which the log had been pruned, or 0.
    checkpoint: File | None = None
    entries: list[File] = []  # Each holds whole entries, each of which is followed by its events.
    tokens: File | None = None
    write_version: int = 1

    @property
    def files(self) -> list[File]:
        return [file for file in (self.checkpoint, *self.entries, self.tokens) if file]


class _Sealed(msgspec.Struct):
    layout: int
    sha256: str  # of `manifest` without white space, so a copy with other line ends still serves
    manifest: msgspec.Raw


class Folder:
    """The directory of one partition's backup."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Only its owner may read it, since tags often hold commands and secrets."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.path / ".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise EvenhandError(f"Another backup is being written to {self.path}.") from None
            yield

    def read_manifest(self) -> Manifest | None:
        path = self.path / MANIFEST
        try:
            sealed = msgspec.json.decode(path.read_bytes(), type=_Sealed)
            if sealed.layout <= _LAYOUT and _seal(sealed.manifest) != sealed.sha256:
                raise DamagedBackup(path, "does not match its checksum")
            manifest = msgspec.json.decode(sealed.manifest, type=Manifest) if sealed.layout <= _LAYOUT else None
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise DamagedBackup(path, f"cannot be read ({error})") from None
        if manifest is None or manifest.write_version > FORMAT:
            raise EvenhandError(f"The backup in {self.path} is of a newer version of Evenhand. Run that version here.")
        return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        body = msgspec.Raw(msgspec.json.encode(manifest))
        with self._replacing(MANIFEST) as stream:
            stream.write(msgspec.json.format(msgspec.json.encode(_Sealed(_LAYOUT, _seal(body), body))) + b"\n")

    def check_sizes(self, manifest: Manifest) -> None:
        for file in manifest.files:
            path = self.path / file.name
            if not path.is_file():
                raise DamagedBackup(path, "is missing")
            if (size := path.stat().st_size) != file.size:
                raise DamagedBackup(path, f"has {size:,} bytes, and should have {file.size:,}")

    def check(self, manifest: Manifest) -> None:
        self.check_sizes(manifest)
        for file in manifest.files:
            if self._describe(file.name) != file:
                raise DamagedBackup(self.path / file.name, "does not match its checksum")

    def write(self, name: str, schema: dict[str, Any], records: Iterable[dict[str, Any]]) -> File:
        with self._replacing(f"{name}.avro") as stream:
            fastavro.writer(stream, schema, records, codec="deflate", sync_interval=_BLOCK_BYTES)
        return self._describe(f"{name}.avro")

    def read(self, file: File) -> Iterator[Any]:
        with (self.path / file.name).open("rb") as stream:
            yield from fastavro.reader(stream)

    def write_records(self, name: str, records: Iterable[Stored]) -> File:
        def plain(stored: Stored) -> dict[str, Any]:
            headers = [{"name": header, "value": value} for header, value in stored.headers]
            return {"topic": stored.topic, "value": stored.value, "headers": headers}

        return self.write(name, _RECORD, map(plain, records))

    def read_records(self, file: File) -> Iterator[Stored]:
        """Their offsets are their places in the file."""
        for place, record in enumerate(self.read(file)):
            headers = tuple((header["name"], header["value"]) for header in record["headers"])
            yield Stored(record["topic"], place, record["value"], None, headers)

    def _describe(self, name: str) -> File:
        with (self.path / name).open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
            return File(name, stream.tell(), digest)

    @contextmanager
    def _replacing(self, name: str) -> Iterator[BinaryIO]:
        draft = self.path / ".draft"
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(self.path / name)
        directory = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(directory)  # Or a power cut could keep the manifest and lose a file that it names.
        finally:
            os.close(directory)


def _seal(manifest: msgspec.Raw) -> str:
    return hashlib.sha256(msgspec.json.format(bytes(manifest), indent=-1)).hexdigest()
