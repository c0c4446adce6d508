"""What the cache holds, and under which keys: programs, their variants and the support code."""

from __future__ import annotations

import hashlib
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
from ..core.source import Source
from ..runtime.artifact import Artifact, Executable
from .cache import Cache
from .request import Request

_FOLDERS = ("backend", "bridge", "compiler", "core", "dialect", "importers", "passes", "runtime")
_DEPENDENCIES = ("xdsl", "torch-mlir", "numpy", "ml_dtypes")


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()  # pyright: ignore[reportArgumentType]


@cache
def _compiler_digest() -> str:
    root, digest = Path(__file__).parent.parent, xxh3_128()
    for folder in _FOLDERS:
        for path in sorted(root.joinpath(folder).rglob("*.*")):
            if path.suffix in (".py", ".mlir"):
                digest.update(path.read_bytes())
    return digest.hexdigest() + repr([metadata.version(name) for name in _DEPENDENCIES])


def _key(*parts: object) -> str:
    return xxh3_128_hexdigest(ascii([_compiler_digest(), Target.host(), *parts]).encode())


def support_code(cache: Cache | None, build: Callable[[], bytes]) -> bytes:
    if cache and (sections := cache.read(_key("support"))):
        return bytes(sections[0])
    code = build()
    if cache:
        cache.write(_key("support"), [code])
    return code


@dataclass(frozen=True)
class CachedProgram:
    cache: Cache
    key: str
    model: Path | None
    """If the source is a file that an importer reads."""
    started: int

    @staticmethod
    def of(cache: Cache | None, source: Source, request: Request) -> CachedProgram | None:
        """None for a source in memory, such as an xDSL module, which has no bytes to go by."""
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
            key = _key(source.name, digest, [*map(metadata.version, readers)], request)
            return CachedProgram(cache, key, model, started)
        return None

    def _external_digests(self, names: Sequence[str]) -> dict[str, str] | None:
        with suppress(OSError):
            folder = self.model.parent if self.model else Path()
            return {name: _file_digest(folder / name) for name in names}
        return None

    def artifact(self) -> Artifact | None:
        if not (sections := self.cache.read(self.key)):
            return None
        head, code, explanation, buffers = map(bytes, sections[:-1])
        signature, offsets, external = decode(head)
        if self._external_digests(list(external)) != external:
            return None
        weights = np.frombuffer(sections[-1], np.uint8)
        return Artifact(Executable(code, signature), weights, explanation, buffers, offsets)

    def save(self, artifact: Artifact, external_files: Sequence[Path]) -> None:
        """Not if a file has changed since the compilation started."""
        with suppress(OSError, ValueError):
            files = [self.model, *external_files] if self.model else []
            folder = files[0].parent.resolve() if files else Path()
            names = [str(path.resolve().relative_to(folder)) for path in external_files]
            external = self._external_digests(names)
            if external is None or any(path.stat().st_ctime_ns >= self.started for path in files):
                return
            head = encode([artifact.executable.signature, artifact.offsets, external])
            sections = [artifact.executable.code, artifact.explanation, artifact.buffers]
            self.cache.write(self.key, [head, *sections, artifact.weights])

    def variant(
        self, artifact: Artifact, variant: Variant, build: Callable[[], Executable | None]
    ) -> Executable | None:
        key = _key(self.key, xxh3_128_hexdigest(artifact.buffers), artifact.offsets, variant)
        if sections := self.cache.read(key):
            signature = decode(bytes(sections[0]))
            return signature and Executable(bytes(sections[1]), signature)
        made = build()
        self.cache.write(key, [encode(made and made.signature), made.code if made else b""])
        return made
