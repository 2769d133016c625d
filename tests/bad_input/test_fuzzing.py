"""Fuzzes the API with Schemathesis. `--fuzzings 70` tries every awkward value.

Requests go straight to the WSGI application, and each is undone, so that all meet the same rows.
"""

import json
import random
import socket
from contextlib import contextmanager
from copy import deepcopy
from functools import reduce
from itertools import product
from operator import getitem

import hypothesis
import pytest
import schemathesis
from django.core.signals import request_finished, request_started
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections, transaction
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi import checks

from benchmarks_site.fleet.tokens import issue_token
from benchmarks_site.imports.shipped import load_reference
from benchmarks_site.jobs import uploads
from tests.bad_input.good_requests import FIRST, fill_site, good_requests
from tests.support.snapshots import skip_drawing

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
# These values are known to trouble the two databases, the parsers or the arithmetic.
AWKWARD_TEXTS = ["", " ", "a\0b", "a\nb", "é" * 300, "9" * 5000, "²", "-1", "nan", "1e400", "{}%s"]
AWKWARD_TEXTS += [str(2**31), str(2**63), "1e-320", "0001-01-01", "9999-12-31T23:59:59-23:00"]
AWKWARD_JSON = [*AWKWARD_TEXTS, "\ud800", None, True, [], {}, {"a\0": 1}, {"\ud800": 1}, 0, -1]
AWKWARD_JSON += [2**31, 2**63, 10**400, 1e-9, 1e12, 1e308, 5e-324, float("nan"), float("inf")]


class Api:
    def __init__(self):
        config = schemathesis.Config.from_dict({"analysis": {"constants": {"enabled": False}}})
        schema = schemathesis.openapi.from_wsgi(
            "/api/v1/schema/?format=json", get_wsgi_application(), config=config
        )
        found = [result.ok() for result in schema.get_all_operations()]
        self.operations = {o.definition.raw["operationId"]: o for o in found}
        # The token has the agent's name, so that it owns the agent's machine and attempt.
        self.staff = {"Authorization": f"Token {issue_token('bench', is_staff=True)[1]}"}
        self.failures = {}

    def call(self, name, parts, headers):
        """Notes what is wrong with the reply, and goes on, so that one run shows every fault."""
        operation, parts = self.operations[name], dict(parts)
        if "body" in parts:
            kind = parts.setdefault("media_type", operation.body[0].media_type)
            if kind == "application/json" and not isinstance(parts["body"], bytes):
                # The library's own encoder refuses NaN.
                parts["body"] = json.dumps(parts["body"]).encode()
        case = operation.Case(**parts)
        response = case.call(headers={"Accept-Encoding": "identity", **headers})
        try:
            case.validate_response(response, checks=CHECKS)
        except FailureGroup as group:
            for failure in group.exceptions:
                key = f"{name} gave {response.status_code}: {failure.title} {failure.message[:300]}"
                self.failures.setdefault(key, []).append(ascii(parts)[:300])
        return response

    def attempt(self, name, parts, headers):
        with transaction.atomic():
            response = self.call(name, parts, headers)
            if name == "upload_results" and response.status_code == 201:
                self.read_back(response.json()["results"][0]["id"])
            transaction.set_rollback(True)
        return response

    def read_back(self, id):
        """Requests the routes that show a result, since the site must show whatever it accepts."""
        for name in ("get_result", "get_layers", "get_history"):
            self.call(name, {"path_parameters": {"id": id}}, self.staff)
        self.call("compare_results", {"query": {"a": FIRST, "b": id}}, self.staff)
        self.call("get_pareto", {"query": {"model": "hushnet"}}, self.staff)


@contextmanager
def connection_kept_open():
    """Keeps the database connection open between requests, as Django's test client does.

    Otherwise the first request would end the test's transaction.
    """
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    try:
        yield
    finally:
        for signal in (request_started, request_finished):
            signal.connect(close_old_connections)


@pytest.fixture
def api(db, monkeypatch, settings, tmp_path):
    def refuse(*arguments):
        pytest.fail(f"Nothing here may use the network: {arguments}")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    settings.MEDIA_ROOT, settings.WRITES_PER_MINUTE = tmp_path, 0
    # No worker runs, so an upload would wait for its inspection in vain.
    monkeypatch.setattr(uploads, "INSPECTION_WAIT_S", 0)
    skip_drawing(monkeypatch)
    load_reference()
    fill_site()
    with connection_kept_open():
        yield Api()


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places_in(value[key], (*path, key))


def with_value(parts, path, value):
    parts = deepcopy({"query": {}, **parts})
    reduce(getitem, path[:-1], parts)[path[-1]] = value
    return parts


def awkward_changes(operation, good):
    """Puts each awkward value in each parameter, and at each place in the body."""
    texts = [("query", parameter.name) for parameter in operation.query]
    texts += [("path_parameters", parameter.name) for parameter in operation.path_parameters]
    in_json = []
    for body in operation.body:
        if body.media_type == "application/json":
            in_json = list(places_in(good["body"], ("body",)))
        elif body.media_type == "multipart/form-data":
            texts += [("body", name) for name in body.definition["schema"]["properties"]]
    changes = [*product(texts, AWKWARD_TEXTS), *product(in_json, AWKWARD_JSON)]
    # With an empty part, a path is another route's.
    return [(path, value) for path, value in changes if value != "" or path[0] != "path_parameters"]


@st.composite
def generated(draw, operation, good, mode):
    """Draws a case as Schemathesis made it, or the good request with a few of its values."""
    case = draw(operation.as_strategy(generation_mode=mode))
    parts = {name: dict(getattr(case, name) or {}) for name in ("path_parameters", "query")}
    if case.media_type:
        parts |= {"body": case.body, "media_type": case.media_type}
    if draw(st.booleans()) and draw(st.booleans()):
        return parts
    mixed = parts | {"path_parameters": good.get("path_parameters")}
    for name in ("query", "body"):
        if isinstance(made := parts.get(name), dict):
            kept = draw(st.lists(st.sampled_from(sorted(made)), max_size=3)) if made else []
            mixed[name] = good.get(name, {}) | {key: made[key] for key in kept}
    return mixed


def fuzz(api, name, good, count):
    operation = api.operations[name]
    # A visitor's write is refused before it is read, so one is enough.
    callers = [api.staff, {}] if operation.method.lower() == "get" else [api.staff]
    api.attempt(name, good, {})
    reply = api.attempt(name, good, api.staff)
    assert reply.status_code < 300, f"{name} needs a request in good_requests: {reply.text}"

    changes = awkward_changes(operation, good)
    chosen = random.Random(name).sample(changes, min(len(changes), count**2))
    for index, (path, value) in enumerate(chosen):
        api.attempt(name, with_value(good, path, value), callers[index % len(callers)])

    for mode in GenerationMode if changes else ():

        @hypothesis.given(generated(operation, good, mode), st.sampled_from(callers))
        @hypothesis.settings(
            max_examples=count,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        def run(parts, headers):
            api.attempt(name, parts, headers)

        run()


def test_no_request_gets_a_server_error_or_a_reply_outside_the_schema(api, pytestconfig):
    goods = good_requests()
    assert set(goods) <= set(api.operations)
    for name in api.operations:
        fuzz(api, name, goods.get(name, {}), pytestconfig.getoption("fuzzings"))
    faults = [f"{key}\n{len(cases)} times, as by {cases[0]}" for key, cases in api.failures.items()]
    if faults:
        pytest.fail("\n\n".join(faults), pytrace=False)
