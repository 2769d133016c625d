import runpy
from io import StringIO

import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.test import Client

import benchmarks_site.settings

pytestmark = pytest.mark.django_db

PREFIXES = (
    "SECURE_",
    "SESSION_",
    "CSRF_",
    "ALLOWED_",
    "SECRET_",
    "SILENCED_",
    "BEHIND_",
    "PRIVATE_",
)
PROXIED = {"Host": "bench.example.org", "X-Forwarded-Proto": "https"}


@pytest.fixture
def configure(monkeypatch, settings):
    """Reads the settings again in another environment, and applies those that guard the site."""

    def apply(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"PARETOBOARD_{name}", value)
        for name, value in runpy.run_path(benchmarks_site.settings.__file__).items():
            if name.startswith(PREFIXES):
                setattr(settings, name, value)

    return apply


def check_deploy():
    call_command("check", "--deploy", "--fail-level", "WARNING", stdout=(out := StringIO()))
    return out.getvalue()


def test_an_https_address_is_all_that_the_deployment_checks_need(configure):
    with pytest.raises(SystemCheckError, match="SECURE_SSL_REDIRECT"):
        check_deploy()
    configure(PUBLIC_URL="https://bench.example.org")
    assert "no issues (0 silenced)" in check_deploy()


def test_behind_tls_only_the_health_check_answers_plain_http(configure, settings):
    configure(PUBLIC_URL="https://Bench.example.org:443/")
    client = Client(enforce_csrf_checks=True, headers={"Host": "127.0.0.1:8000"})
    assert settings.BEHIND_PROXY and client.get("/healthz").status_code == 200
    assert client.get("/models/").url == "https://bench.example.org/models/"
    assert client.get("/models/", headers=PROXIED | {"Host": "other.example"}).status_code == 400
    page = client.get("/sign-in/", headers=PROXIED)
    assert page.cookies["csrftoken"]["secure"] and "max-age" in page["Strict-Transport-Security"]
    # Some proxies put their upstream's name in Host.
    sent = {"X-Forwarded-Proto": "https", "Origin": "https://bench.example.org"}
    form = {"csrfmiddlewaretoken": page.cookies["csrftoken"].value}
    assert client.post("/sign-in/", form, headers=sent).status_code == 200


def test_with_a_plain_address_cookies_work_over_http(configure, settings):
    configure(PUBLIC_URL="http://lab-server:8000", SECRET_KEY="$given")
    page = Client().get("/sign-in/", headers={"Host": "lab-server:8000"})
    assert page.status_code == 200 and not page.cookies["csrftoken"]["secure"]
    assert (settings.BEHIND_PROXY, settings.SECRET_KEY) == (False, "$given")


@pytest.mark.parametrize(
    ("name", "value"),
    [("PUBLIC_URL", "bench.example.org"), ("PRIVATE", "ture"), ("WRITES_PER_MINUTE", "-1")],
)
def test_a_slip_in_a_guarding_variable_stops_the_site(name, value, configure):
    with pytest.raises(SystemExit, match=f"PARETOBOARD_{name} is '{value}'"):
        configure(**{name: value})
