"""Weights that a model keeps in other files."""

from __future__ import annotations

import math
import os
import shutil
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

import onnx
from onnx import helper

from runners.errors import RunnerError
from runners.models.traversal import all_tensors


class Extent(NamedTuple):
    location: str
    offset_bytes: int
    length_bytes: int


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def weight_files(model: onnx.ModelProto) -> dict[str, int]:
    """Each file's path from the model's folder, and the least size in bytes it must have."""
    files: dict[str, int] = {}
    for tensor in filter(is_external, all_tensors(model)):
        location, offset_bytes, length_bytes = _extent(tensor)
        files[location] = max(files.get(location, 0), offset_bytes + length_bytes)
    return files


def check_weight_files(path: Path, files: dict[str, int], allow_any_link: bool = False) -> None:
    """Links are trusted only in the hub's cache, where the hub's own client made them."""
    # Some caches link both the model and its weights into one other folder.
    allowed = {path.parent.resolve(), path.resolve().parent}
    for location, needed_bytes in files.items():
        file = path.parent / location
        try:
            if not file.is_file():
                raise RunnerError(
                    f"The weight file {location!r} is missing. Put it beside {path.name}, "
                    f"in {path.parent}."
                )
            if not allow_any_link and allowed.isdisjoint(file.resolve().parents):
                raise RunnerError(
                    f"The weight file {location!r} is a link that points outside the model's "
                    "folder. Replace it with the file itself."
                )
            size_bytes = file.stat().st_size
        except OSError as error:
            raise RunnerError(f"Cannot read weight file {location!r}: {error.strerror}.") from error
        if size_bytes < needed_bytes:
            raise RunnerError(
                f"The weight file {location!r} is too short: it has {size_bytes:,} bytes and the "
                f"model needs {needed_bytes:,}. Download it again (in Git, `git lfs pull`)."
            )


def read_external(tensor: onnx.TensorProto, folder: Path) -> bytes:
    location, offset_bytes, length_bytes = _extent(tensor)
    with (folder / location).open("rb") as file:
        file.seek(offset_bytes)
        return file.read(length_bytes)


def copy_weight_files(locations: tuple[str, ...], source: Path, target: Path) -> None:
    """Copies the files that `target` does not have yet.

    Links will not do. ONNX Runtime refuses a symbolic link out of the model's folder. onnx
    refuses a file with a second hard link, which would break the user's original as well.
    """
    for location in locations:
        copy = target / location
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            # Two runs may copy the same model at once.
            partial = copy.with_name(f"{copy.name}.{os.getpid()}.partial")
            try:
                shutil.copyfile(source / location, partial)
                partial.replace(copy)
            finally:
                partial.unlink(missing_ok=True)


def _extent(tensor: onnx.TensorProto) -> Extent:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    numbers = [entries.get("offset", "0"), entries.get("length", "0")]
    if not location or "\0" in location or not all(n.isdecimal() for n in numbers):
        raise RunnerError(f"The model is corrupt: {tensor.name!r} has a bad external data record.")
    # Windows rules cover both kinds of separator, and drive letters.
    as_windows = PureWindowsPath(location)
    if as_windows.anchor or ".." in as_windows.parts:
        raise RunnerError(
            f"The weight file {location!r} is outside the model's folder. "
            "Export the model again with its weights beside it."
        )
    length_bytes = int(numbers[1]) or _size_bytes(tensor)
    return Extent(str(PurePosixPath(location)), int(numbers[0]), length_bytes)


def item_bits(data_type: int) -> int:
    type_name = onnx.TensorProto.DataType.Name(data_type)
    packed = {"INT2": 2, "INT4": 4, "FLOAT4": 4, "FLOAT6": 6}
    bits = next((bits for part, bits in packed.items() if part in type_name), None)
    return bits or 8 * helper.tensor_dtype_to_np_dtype(data_type).itemsize


def _size_bytes(tensor: onnx.TensorProto) -> int:
    return (math.prod(tensor.dims) * item_bits(tensor.data_type) + 7) // 8
