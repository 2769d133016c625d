import functools
import hashlib
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import huggingface_hub
import numpy as np
import onnx
import pytest

from runners.errors import RunnerError
from runners.formats.loading import load_model
from runners.formats.shapes import parse_shapes
from tests.formats import graphs
from tests.formats.graphs import error_message
from tests.support import needs

COMMIT = "ab" * 20


class Hub(BaseHTTPRequestHandler):
    """Serves one folder as the repository acme/tiny."""

    def do_HEAD(self):
        file = self.server.folder / self.path.split("/", 5)[-1]
        content = file.read_bytes() if file.is_file() else b""
        if not self.path.startswith("/acme/tiny/resolve/"):
            self.send_response(401)
            self.send_header("X-Error-Code", "RepoNotFound")
        elif not content:
            self.send_response(404)
            self.send_header("X-Error-Code", "EntryNotFound")
        else:
            self.send_response(200)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def use_port(tmp_path, monkeypatch):
    download = huggingface_hub.hf_hub_download

    def use(port):
        options = {"endpoint": f"http://127.0.0.1:{port}", "cache_dir": tmp_path / "hub"}
        local = functools.partial(download, token=False, **options)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", local)

    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: ["big.onnx", "a.md"])
    return use


@pytest.fixture
def repo(tmp_path, use_port):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder = tmp_path / "repo"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        use_port(server.server_port)
        yield server.folder
        server.shutdown()


@pytest.mark.parametrize("file", ["onnx/model.onnx", "model.onnx"])
def test_the_default_file_is_found_and_its_commit_recorded(repo, tmp_path, file):
    graphs.save(graphs.tiny_cnn(), repo / file)
    model = load_model("hf:acme/tiny", tmp_path)
    assert (model.name, model.origin.source) == ("tiny", f"hf:acme/tiny/{file}@{COMMIT}")
    assert load_model(model.origin.source, tmp_path) == model


def test_another_file_adds_its_stem_to_the_name(repo, tmp_path):
    graphs.save(graphs.tiny_cnn(), repo / "onnx/model_fp16.onnx")
    assert load_model("hf:acme/tiny/onnx/model_fp16.onnx", tmp_path).name == "tiny-model_fp16"


@pytest.mark.parametrize("shared_blobs", [False, True])
def test_external_weights_can_be_run_and_converted(repo, tmp_path, shared_blobs):
    graphs.save(graphs.fixed_batch_cnn(), repo / "onnx/model.onnx", weights_file="model.onnx_data")
    model = load_model("hf:acme/tiny", tmp_path)
    if shared_blobs:
        # Downloads by Xet are kept in a folder for each hash, apart from the repository's.
        (link,) = (tmp_path / "hub").glob("*/snapshots/*/onnx/model.onnx_data")
        blob = link.resolve()
        (tmp_path / "hub/blobs/ab").mkdir(parents=True)
        blob.symlink_to(blob.rename(tmp_path / "hub/blobs/ab" / blob.name))
        model = load_model("hf:acme/tiny", tmp_path / "another runner")
    assert all(tensor.raw_data for tensor in onnx.load(model.path).graph.initializer)
    for batch in (1, 3):
        assert graphs.run(model.prepare(batch, {}, tmp_path))[0].shape == (batch, 10)


def test_unknown_repositories_and_files_are_told_apart(repo, tmp_path):
    assert "does not exist, or is private" in error_message(load_model, "hf:acme/other", tmp_path)
    assert "has no file no.onnx" in error_message(load_model, "hf:acme/tiny/no.onnx", tmp_path)
    assert error_message(load_model, "hf:acme/tiny", tmp_path).endswith("big.onnx")


def test_with_no_network_only_cached_models_load(repo, tmp_path, use_port, monkeypatch):
    graphs.save(graphs.tiny_cnn(), repo / "model.onnx")
    cached = load_model("hf:acme/tiny", tmp_path)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client's retries
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        use_port(deaf.getsockname()[1])
        assert load_model("hf:acme/tiny", tmp_path) == cached
        assert "Cannot reach" in error_message(load_model, "hf:acme/other", tmp_path)


@pytest.mark.parametrize("spec", ["hf:", "hf:tiny", "hf:acme/tiny/../a.onnx", "hf:a b/c"])
def test_a_malformed_name_shows_the_form(repo, tmp_path, spec):
    assert "Write hf:owner/repo" in error_message(load_model, spec, tmp_path)


def test_a_real_transformer_loads_runs_and_is_counted(tmp_path):
    try:
        model = load_model("hf:Xenova/all-MiniLM-L6-v2", tmp_path)
    except RunnerError as error:
        needs.missing(str(error))
    workload = model.prepare(2, parse_shapes(["input_ids=1x16"]), tmp_path)
    assert workload.shape == "input_ids=16;attention_mask=16;token_type_ids=16"
    # Six layers, each with four projections, a feed-forward pair and two attention products.
    assert workload.macs_per_item == 6 * 16 * (4 * 384 * 384 + 2 * 384 * 1536 + 2 * 16 * 384)
    assert np.isfinite(graphs.run(workload)[0]).all()
