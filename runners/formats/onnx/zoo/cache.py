"""Keeps built zoo models on disk."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import uuid
from pathlib import Path

from runners.errors import RunnerError
from runners.formats.checksum import sha256_of_file
from runners.formats.onnx.zoo import architectures, network


def zoo_file(name: str, cache_dir: Path) -> Path:
    """Returns a model's file, and builds it unless the cache has an intact one from the same code.

    A file's name holds the hashes of the code that built it and of its own bytes, so one rename
    stores both the file and the means to check it.
    """
    folder = cache_dir.absolute() / "zoo"
    prefix = f"{name}-{_builder_digest()}"
    try:
        for path in folder.glob(f"{prefix}-*.onnx"):
            if path.name == _file_name(prefix, sha256_of_file(path)):
                return path
        folder.mkdir(parents=True, exist_ok=True)
        content = getattr(architectures, name)().SerializeToString()
        path = folder / _file_name(prefix, hashlib.sha256(content).hexdigest())
        partial = folder / f"{uuid.uuid4().hex}.partial"
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise RunnerError(
            f"Cannot keep {name} in {folder}: {error.strerror}. "
            "Set PARETOBOARD_RUNNER_HOME to a writable folder with free space."
        ) from error
    for outdated in set(folder.glob(f"{name}-*.onnx")) - {path}:
        with contextlib.suppress(OSError):
            outdated.unlink()
    return path


def _file_name(prefix: str, sha256: str) -> str:
    return f"{prefix}-{sha256[:16]}.onnx"


def _builder_digest() -> str:
    source = inspect.getsource(network) + inspect.getsource(architectures)
    return hashlib.sha256(source.encode()).hexdigest()[:12]
