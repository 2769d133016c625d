"""Runs Vela in a child process, because a damaged model can crash its C++ core."""

from __future__ import annotations

import configparser
import json
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

from runners.worker.main import describe_error
from runners.worker.messages import ReplyFile

_TABLES = ("source", "group", "perf", "perf_debug", "perf_debug_main", "perf_debug_conn")


def probe() -> dict[str, Any]:
    """Returns Vela's version, and the sections of the configuration file that it ships."""
    package = import_module("ethosu.vela")
    parser = configparser.ConfigParser()
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    parser.read(Path(package.__path__[0]).parent / "config_files/Arm/vela.ini")
    sections = {name: dict(parser[name]) for name in parser.sections()}
    return {"version": package.__version__, "sections": sections}


def _schema(name: str) -> Any:
    return getattr(import_module(f"ethosu.vela.tflite.{name}"), name)


def _read_model(path: Path) -> dict[str, Any]:
    """Returns the model's inputs, and whether Vela has compiled it already."""
    model = _schema("Model").GetRootAsModel(path.read_bytes(), 0)
    graph = model.Subgraphs(0)
    tensors = [graph.Tensors(i) for i in range(graph.TensorsLength())]
    inputs = [tensors[graph.Inputs(i)] for i in range(graph.InputsLength())]
    codes = [model.OperatorCodes(i) for i in range(model.OperatorCodesLength())]
    return {
        "inputs": [
            [
                (tensor.Name() or b"").decode(errors="replace"),
                list(map(tensor.Shape, range(tensor.ShapeLength()))),
            ]
            for tensor in inputs
        ],
        "is_compiled": any(code.CustomCode() == b"ethos-u" for code in codes),
    }


def compile_model(path: Path, ini: str, flags: list[str], folder: Path) -> dict[str, Any]:
    """Returns the tables of Vela's debug database that describe each layer."""
    tables = {}

    def capture_tables(database: Any, _: str) -> None:
        for name, table in database.tables.items():
            if name in _TABLES:
                tables[name] = [dict(zip(table.header, row)) for row in table.data]

    config = folder.absolute() / "system.ini"
    config.write_text(ini)
    flags = [*flags, "--config", str(config), "--output-dir", str(folder), "--enable-debug-db"]
    # Vela's files don't escape tensors' names, so the tables are taken before they are written.
    with mock.patch("ethosu.vela.stats_writer.write_regor_db", capture_tables):
        import_module("ethosu.vela.vela").main([str(path), *flags])
    return tables


def main(request_path: str, reply_path: str) -> int:
    request, reply = json.loads(Path(request_path).read_text()), ReplyFile(Path(reply_path))
    try:
        reply.update(stage="importing Vela")
        reply.update(**probe())
        if "source_path" in request:
            path = Path(request["source_path"])
            reply.update(stage="reading the model")
            reply.update(**_read_model(path))
        if "ini" in request:
            reply.update(stage="compiling")
            reply.update(tables=compile_model(path, request["ini"], request["flags"], Path.cwd()))
    except Exception as error:
        reply.update(error=describe_error(error))
        return 1
    reply.update(stage="done")
    return 0
