"""What the cache holds, and under which keys: programs, their variants and the support code."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np
from xxhash import xxh3_128, xxh3_128_hexdigest

from ..backend.kernels.target import Target
from ..core.serialization import decode, encode
from ..core.signature import Variant
from ..core.source import Source, external_file
from ..runtime.artifact import Artifact, Executable
from .cache import Cache
from .request import Request

_FOLDERS = ("backend", "bridge", "compiler", "core", "dialect", "importers", "passes", "runtime")
_DEPENDENCIES = ("xdsl", "torch-mlir", "numpy", "ml_dtypes", "llvmlite")
_LEAST_TILE_THREADS = 4


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()  # pyright: ignore[reportArgumentType]


@cache
def compiler_digest() -> str:
    root, digest = Path(__file__).parent.parent, xxh3_128()
    for folder in _FOLDERS:
        for path in sorted(root.joinpath(folder).rglob("*.*")):
            if path.suffix in (".py", ".mlir"):
                digest.update(path.read_bytes())
    return digest.hexdigest() + repr([metadata.version(name) for name in _DEPENDENCIES])


def _key(*parts: object) -> str:
    return xxh3_128_hexdigest(ascii([compiler_digest(), Target.host(), *parts]).encode())


def support_code(cache: Cache | None, build: Callable[[], bytes]) -> bytes:
    if cache and (sections := cache.read(_key("support"))):
        return bytes(sections[0])
    code = build()
    if cache:
        cache.write(_key("support"), [code])
    return code


@dataclass(frozen=True)
class CachedProgram:
    """The entry for a source's bytes and a request, wherever the source lies.

    If a model has external files, that entry only lists their names. The program is then under a
    key that holds their bytes too, so that two models may differ in nothing else.
    """

    cache: Cache
    key: str
    model: Path | None
    """The source, if it is a file that an importer reads."""
    name: str
    started: int

    @staticmethod
    def of(cache: Cache | None, source: Source, request: Request) -> CachedProgram | None:
        """Gives None for a source that has no bytes to go by, such as an xDSL module."""
        content, started = source.content, time.time_ns()
        if cache is None or not isinstance(content, str | bytes | Path):
            return None
        # What cannot be read is for the importer to report.
        with suppress(OSError, metadata.PackageNotFoundError):
            readers = ["onnx"] * source.is_onnx + ["torch"] * source.is_exported_program
            if isinstance(content, Path):
                digest, model = _file_digest(content), content
            else:
                data = content.encode() if isinstance(content, str) else content
                digest, model = xxh3_128_hexdigest(data), None
            versions, suffix = [*map(metadata.version, readers)], Path(source.name).suffix.lower()
            key = _key(suffix, digest, versions, request.for_threads(1))
            return CachedProgram(cache, key, model, source.name, started)
        return None

    def _files(self, names: Sequence[str]) -> list[Path]:
        if self.model is None:
            raise ValueError("a source in memory has no files beside it")
        return [external_file(self.model, name) for name in names]

    def _key_with(self, names: Sequence[str]) -> str:
        return _key(self.key, [*map(_file_digest, self._files(names))])

    def artifact(self, threads: int) -> Artifact | None:
        """The program that is kept, if its tiles are small enough to keep `threads` busy."""
        sections = self.cache.read(self.key)
        if sections and len(sections) == 1:
            names, sections = decode(bytes(sections[0])), None
            # What cannot be read is for the importer to report.
            with suppress(OSError, ValueError):
                sections = self.cache.read(self._key_with(names))
        if not sections:
            return None
        head, signature, code, explanation, buffers = map(bytes, sections[:-1])
        offsets, kept_threads, name = decode(head)
        if kept_threads < tile_threads(threads):
            return None
        executable = Executable(code, decode(signature, {name: self.name}))
        parts = np.frombuffer(sections[-1], np.uint8), explanation, buffers, offsets
        return Artifact(executable, *parts, kept_threads, name, self.name)

    def save(self, artifact: Artifact, external_names: Sequence[str]) -> None:
        """Keeps the program, unless a file has changed since the compilation started."""
        with suppress(OSError, ValueError):
            key = self._key_with(external_names) if external_names else self.key
            files = [self.model, *self._files(external_names)] if self.model else []
            if any(_last_change(file) >= self.started for file in files):
                return
            head = encode([artifact.offsets, artifact.tile_threads, artifact.compiled_name])
            sections = [head, encode(artifact.executable.signature), artifact.executable.code]
            sections += [artifact.explanation, artifact.buffers, artifact.weights]
            self.cache.write(key, sections)
            if external_names:
                self.cache.write(self.key, [encode(list(external_names))])

    def variant(
        self, artifact: Artifact, variant: Variant, build: Callable[[], Executable | None]
    ) -> Executable | None:
        digest = xxh3_128_hexdigest(artifact.buffers)
        key = _key(self.key, digest, artifact.offsets, artifact.tile_threads, variant)
        if sections := self.cache.read(key):
            name, signature, code = map(bytes, sections)
            found = decode(signature, {decode(name): self.name})
            return found and Executable(code, found)
        made = build()
        signature = encode(made and made.signature)
        self.cache.write(key, [encode(self.name), signature, made.code if made else b""])
        return made


def tile_threads(threads: int) -> int:
    """How many threads the tiles of a program are sized for, if it is to be kept.

    Smaller tiles cost a few threads little, and let the entry serve more of them later.
    """
    return min(max(threads, _LEAST_TILE_THREADS), os.cpu_count() or threads)


def _last_change(file: Path) -> int:
    """When the file, or a link on the way to it, last changed."""
    links = [each for each in (file, *file.parents) if each.is_symlink()]
    return max([file.stat().st_ctime_ns, *(link.lstat().st_ctime_ns for link in links)])
