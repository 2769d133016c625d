"""Loads the model that the user named, using the table of formats.

The user's text, called a spec, is a zoo name, a path or an `hf:` name. Recognising a format needs
only the standard library. Loading a model imports its format's code.
"""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

from runners.errors import RunnerError
from runners.formats import DEFAULT_FORMAT, FORMATS, hub
from runners.formats.onnx import zoo

if TYPE_CHECKING:
    from runners.formats.base import LoadedModel, ModelGraph

_HEAD_BYTES = 64
_GENERIC_NAMES = {"model", "onnx", "graph", "net", "network", "inference", "export", "end2end"}
_GENERIC_NAMES |= {"models", "downloads", "desktop", "documents", "tmp"}


def local_path(spec: str) -> Path:
    """Returns the absolute path that a spec names, with `~` expanded."""
    # Links are not resolved: the user knows the link's own name, and the weights are beside it.
    return Path(os.path.expanduser(spec)).absolute()  # noqa: PTH111 (Path's raises for ~nobody)


def format_by_signature(path: Path) -> str | None:
    """Returns the format whose signature the file has, if it can be read and has one."""
    try:
        # Opening a pipe would wait for ever.
        if not path.is_file():
            return None
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return None
    for name, entry in FORMATS.items():
        if entry.signature:
            offset, signature = entry.signature
            if head.startswith(signature, offset):
                return name
    return None


def format_by_suffix(filename: str) -> str | None:
    lowered = filename.lower()
    return next((name for name, entry in FORMATS.items() if lowered.endswith(entry.suffix)), None)


def _format_of_file(path: Path) -> str:
    """Returns a key of FORMATS. A file's content counts for more than its name."""
    return format_by_signature(path) or format_by_suffix(path.name) or DEFAULT_FORMAT


def format_of_spec(spec: str) -> str:
    """Returns the format of what `load_model` would load, without downloading or building it."""
    if spec.startswith(hub.PREFIX):
        return format_by_suffix(hub.first_file(spec)) or DEFAULT_FORMAT
    if zoo.find_name(spec) or not spec.isprintable():
        return DEFAULT_FORMAT
    return _format_of_file(local_path(spec))


def model_class(path: Path) -> type[LoadedModel]:
    """Imports and returns the class that reads this file."""
    entry = FORMATS[_format_of_file(path)]
    if entry.model_class is None:
        raise RunnerError(
            f"{path} is a {entry.title} file, which no runtime can time. "
            f"Convert it to {FORMATS[DEFAULT_FORMAT].title} first."
        )
    module, _, name = entry.model_class.partition(":")
    loaded_class: type[LoadedModel] = getattr(importlib.import_module(module), name)
    return loaded_class


def load_model(spec: str, cache_dir: Path) -> LoadedModel:
    """Loads a zoo name, a file, or `hf:owner/repo[/path]`. `./resnet50` is always a file."""
    from runners.formats.base import ModelOrigin

    hub_file, variant = None, None
    name: str | None
    if spec.startswith(hub.PREFIX):
        hub_file = hub.fetch_model(spec)
        path, name, source = hub_file.path, hub_file.name, hub_file.source
    elif name := zoo.find_name(spec):
        from runners.formats.onnx.zoo.cache import zoo_file

        path, source, variant = zoo_file(name, cache_dir), "zoo", zoo.VARIANTS[name]
    elif spec.isprintable() and (os.path.lexists(spec) or _looks_like_a_path(spec)):
        path = local_path(spec)
        name, source = _name_from_path(path), "file"
    else:
        raise RunnerError(f"Unknown model {spec!r}. Give {describe_specs()}.")
    origin = ModelOrigin(FORMATS[_format_of_file(path)], name, source, variant, hub_file)
    return model_class(path).inspect(path, origin, cache_dir)


def describe_specs() -> str:
    """Says what `load_model` takes, for help texts and messages."""
    titles = " or ".join(entry.title for entry in FORMATS.values() if entry.model_class)
    return f"an {titles} file, hf:owner/repo[/path], or one of the zoo: {', '.join(zoo.NAMES)}"


def zoo_graph() -> ModelGraph:
    """Returns a graph with the input that all of the zoo's models share, and no layers."""
    from runners.formats.onnx.model import OnnxGraph
    from runners.formats.onnx.zoo.network import Network

    network = Network("zoo")
    return OnnxGraph(network.finish(network.apply("Identity", "output", network.input)))


def skim_model(spec: str, cache_dir: Path) -> ModelGraph | None:
    """Returns a graph with the model's inputs, if that takes no weights and no download."""
    if spec.startswith(hub.PREFIX):
        path = hub.cached_path(spec)
    elif zoo.find_name(spec):
        return zoo_graph()
    else:
        path = local_path(spec)
        if not os.path.lexists(path):
            load_model(spec, cache_dir)  # This raises an error that says what to give instead.
    return model_class(path).skim_graph(path) if path else None


def _looks_like_a_path(spec: str) -> bool:
    return "/" in spec or os.sep in spec or Path(spec).suffix[1:2].isalpha()


def _name_from_path(path: Path) -> str | None:
    """Returns the file's name or, if that is generic, the nearest folder name that is not.

    The name is uploaded, so the search stops short of a home folder, which is named for a person.
    """
    names = [path.stem]
    for folder in Path(os.path.normpath(path)).parents:
        if folder == Path.home() or folder.parent.name in ("home", "Users"):
            break
        names.append(folder.name)
    return next((name for name in names if name and name.lower() not in _GENERIC_NAMES), None)
