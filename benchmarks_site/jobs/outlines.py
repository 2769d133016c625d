"""A model file's graph as plain data, worked out once for each set of shapes."""

import tempfile
from pathlib import Path
from threading import Lock

import msgspec
from django.conf import settings

from benchmarks_site.catalog.models import Model
from benchmarks_site.core.errors import Refusal
from benchmarks_site.estimates.fit import Graph
from benchmarks_site.fleet.roles import Role
from benchmarks_site.jobs.model_choice import check_shapes, choose_file
from benchmarks_site.jobs.models import ModelFile, StoredGraph
from benchmarks_site.jobs.packer import client
from benchmarks_site.jobs.packer.client import call_packer
from benchmarks_site.jobs.preparation import copy_skeleton
from runners.protocol.outline import Outline

# Visitors can set this work off, so a web process does one at a time.
_ONE_AT_A_TIME = Lock()


def stored_graph(model_file: ModelFile, shapes: str) -> Graph | None:
    stored = model_file.graphs.filter(shapes=shapes).first()
    return msgspec.convert(stored.document, Graph) if stored else None


def _work_out(model_file: ModelFile, shapes: str) -> Graph:
    with tempfile.TemporaryDirectory(dir=settings.FILE_UPLOAD_TEMP_DIR) as name:
        folder = Path(name).resolve()
        skeleton_path = copy_skeleton(model_file, folder)
        reply = call_packer(client.Describe(model_file.zoo_name, skeleton_path, shapes), folder)
    if isinstance(reply, client.Refused):
        raise Refusal("shapes" if shapes else "model", reply.reason)
    assert isinstance(reply, client.Described)
    return reply.graph


def graph_of_file(model_file: ModelFile, shapes: str) -> Graph:
    """The first time takes a second or two, so call it outside any transaction."""
    if graph := stored_graph(model_file, shapes):
        return graph
    with _ONE_AT_A_TIME:
        graph = stored_graph(model_file, shapes)
        if graph is None:
            graph = _work_out(model_file, shapes)
            document = msgspec.to_builtins(graph)
            StoredGraph.objects.create(model_file=model_file, shapes=shapes, document=document)
    return graph


def graph_of_model(model: Model, role: Role, shapes: str = "") -> Graph:
    """With no shapes, a model that needs some has those of its latest sweep."""
    model_file, shapes = choose_file(model.name), shapes.strip()
    try:
        # A sweep's shapes have passed a closer check, which looks at the graph too.
        if not model_file.sweeps.filter(shapes=shapes, samples_sha256="").exists():
            check_shapes(model_file, shapes)
    except Refusal:
        latest = model_file.sweeps.order_by("pk").last()
        if shapes or latest is None:
            raise
        shapes = latest.shapes
    is_usual = not shapes or model_file.sweeps.filter(shapes=shapes).exists()
    if not (is_usual or role >= Role.RUNNER or model_file.graphs.filter(shapes=shapes).exists()):
        raise Refusal("shapes", "Sign in to try shapes that nobody has used yet.")
    return graph_of_file(model_file, shapes)


def outline_of_model(model: Model, role: Role, shapes: str = "") -> Outline:
    return graph_of_model(model, role, shapes).outline
