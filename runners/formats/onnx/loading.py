"""Turns what the user typed into a checked, identified model file."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from runners.errors import RunnerError
from runners.formats import hub
from runners.formats.onnx import files, identity, zoo
from runners.formats.onnx.files import read_onnx
from runners.formats.onnx.identity import count_parameters
from runners.formats.onnx.signature import Input, read_inputs
from runners.formats.onnx.skeleton import make_skeleton
from runners.formats.onnx.weight_copies import without_links
from runners.formats.onnx.zoo.cache import zoo_file

_GENERIC_NAMES = {"model", "onnx", "graph", "net", "network", "inference", "export", "end2end"}
_GENERIC_NAMES |= {"models", "downloads", "desktop", "documents", "tmp"}


@dataclass(frozen=True)
class ModelFile:
    name: str
    variant: str | None
    path: Path
    source: str  # "zoo", "file" or "hf:owner/repo/path@commit"; never a local path
    random_weights: bool
    file_sha256: str  # covers external weight files too
    graph_sha256: str  # the graph without its weights' values
    parameters: int
    weight_files: tuple[str, ...]  # relative to the folder of `path`
    inputs: tuple[Input, ...]
    skeleton: onnx.ModelProto = field(repr=False, compare=False)


def load_model(spec: str, cache_dir: Path) -> ModelFile:
    """`spec` is a zoo name, a file, or `hf:owner/repo[/path]`. `./resnet50` is always a file."""
    if spec.startswith(hub.PREFIX):
        fetched = hub.fetch_model(spec)
        return _inspect(fetched.path, cache_dir, fetched.name, fetched.source, hub_file=fetched)
    name = zoo.find_name(spec)
    if name:
        return _inspect(
            zoo_file(name, cache_dir), cache_dir, name, "zoo", zoo.ENTRIES[name].variant
        )
    if not spec.isprintable() or not (os.path.lexists(spec) or _looks_like_a_path(spec)):
        raise RunnerError(
            f"Unknown model {spec!r}. Give an ONNX file, hf:owner/repo, "
            f"or one of the zoo: {', '.join(zoo.NAMES)}."
        )
    # Not resolved: a link's own name is the one the user knows, and its weights lie beside it.
    path = Path(os.path.expanduser(spec)).absolute()  # noqa: PTH111 (Path's raises for ~nobody)
    return _inspect(path, cache_dir, _name_of(path), "file")


def _looks_like_a_path(spec: str) -> bool:
    return "/" in spec or os.sep in spec or Path(spec).suffix[1:2].isalpha()


def _name_of(path: Path) -> str | None:
    """Returns the file's name, or if that says nothing, the nearest folder's that says more.

    The name is uploaded, so the search stops short of a home folder, which is named for a person.
    """
    names = [path.stem]
    for folder in Path(os.path.normpath(path)).parents:
        if folder == Path.home() or folder.parent.name in ("home", "Users"):
            break
        names.append(folder.name)
    return next((name for name in names if name and name.lower() not in _GENERIC_NAMES), None)


def _inspect(
    path: Path,
    cache_dir: Path,
    name: str | None,
    source: str,
    variant: str | None = None,
    hub_file: hub.HubFile | None = None,
) -> ModelFile:
    model = read_onnx(path)
    try:
        inputs = read_inputs(model.graph)
        weight_files = files.weight_files(model)
        if hub_file:
            hub.fetch_weight_files(hub_file, weight_files)
        files.check_weight_files(path, weight_files, allow_any_link=hub_file is not None)
        skeleton = make_skeleton(model, path.parent)
        file_sha256 = identity.file_sha256(path, weight_files)
        graph_sha256 = identity.graph_sha256(skeleton)
        return ModelFile(
            name=name or f"{path.stem}-{graph_sha256[:8]}",
            variant=variant,
            path=without_links(path, tuple(weight_files), cache_dir / file_sha256),
            source=source,
            random_weights=source == "zoo",
            file_sha256=file_sha256,
            graph_sha256=graph_sha256,
            parameters=count_parameters(skeleton),
            weight_files=tuple(weight_files),
            inputs=inputs,
            skeleton=skeleton,
        )
    except OSError as error:
        raise RunnerError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    except (ValueError, TypeError, LookupError) as error:
        # Damaged bytes can still parse, as tensors and nodes that make no sense.
        detail = " ".join(str(error).split())
        raise RunnerError(f"{path} is corrupt ({detail}). Download or export it again.") from error
