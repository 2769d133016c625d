import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from benchmarks_site.fleet.models import Tally
from benchmarks_site.fleet.rate_limits import BatchedLimit, client_address
from benchmarks_site.fleet.views.sign_in import sign_in_path
from tests.support.callers import send, signed_in, staff, with_token
from tests.support.documents import document

pytestmark = pytest.mark.django_db

PASSWORD = "a long test phrase"
NEW_PASSWORD = {"new_password1": "another test phrase", "new_password2": "another test phrase"}


@pytest.fixture
def user(settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    return User.objects.create_user("member", password=PASSWORD, is_staff=True)


def attempt(password="wrong", name="member", path="/sign-in/", address="192.0.2.1", **fields):
    form = {"username": name, "password": password, **fields}
    return Client().post(path, form, REMOTE_ADDR=address)


@pytest.fixture
def later(monkeypatch):
    def jump(**span):
        then = timezone.now() + timedelta(**span)
        monkeypatch.setattr(timezone, "now", lambda: then)

    return jump


def test_someone_signs_in_changes_their_password_and_signs_out(client, user):
    form = {"username": "member", "password": PASSWORD, "next": "/models/"}
    assert client.post("/sign-in/", form).url == "/models/"
    assert "entered incorrectly" in client.post("/password/", {"old_password": "x"}).text
    page = client.post("/password/", {"old_password": PASSWORD, **NEW_PASSWORD}).url
    assert page == "/" and "password is changed" in client.get("/models/").text
    client.post("/sign-out/")
    assert client.get("/password/").url.startswith("/sign-in/")
    assert attempt(NEW_PASSWORD["new_password1"]).status_code == 302


def test_signing_in_never_leads_to_another_site(user):
    assert attempt(PASSWORD, next="https://elsewhere.example/").url == "/"


def test_an_account_without_a_password_can_set_its_first(user):
    user.set_unusable_password()
    user.save()
    assert signed_in().post("/password/", NEW_PASSWORD).status_code == 302
    assert attempt(NEW_PASSWORD["new_password1"]).status_code == 302


def test_only_staff_are_shown_the_admin(client):
    shown = ['href="/admin/"' in c.get("/models/").text for c in (client, signed_in(), staff())]
    assert shown == [False, False, True]


def test_a_form_from_elsewhere_is_refused_with_the_cause():
    response = Client(enforce_csrf_checks=True).post("/sign-in/")
    assert response.status_code == 403 and "The form was not accepted" in response.text


def test_a_session_cannot_write_by_api():
    assert send(staff(), "results", document()).status_code == 401


@pytest.mark.parametrize("path", ["/sign-in/", "/admin/login/"])
def test_guessing_is_stopped_for_a_while_and_holds_up_nobody_else(path, user, settings, later):
    settings.SIGN_IN_ATTEMPTS = 2
    assert [attempt(name=name, path=path).status_code for name in ("member", " member")] == [
        200
    ] * 2
    refused = attempt(PASSWORD, path=path)
    assert refused.status_code == 429 and 0 < int(refused["Retry-After"]) <= 300
    assert attempt(name="other", path=path).status_code == 200
    assert attempt(PASSWORD, path=path, address="192.0.2.2").status_code == 302
    later(minutes=5)
    assert attempt(PASSWORD, path=path).status_code == 302
    assert not Tally.objects.filter(ends_at__lt=timezone.now()).exists()


def test_signing_in_rightly_uses_up_nothing(user, settings):
    settings.SIGN_IN_ATTEMPTS = 1
    assert [attempt(PASSWORD).status_code for _ in range(3)] == [302] * 3


@pytest.mark.parametrize("varied", ["name", "address"])
def test_guesses_spread_over_names_or_addresses_are_stopped_too(varied, user, settings):
    settings.SIGN_IN_ATTEMPTS = 1
    statuses = [attempt(**{varied: f"192.0.2.{n}"}).status_code for n in range(11)]
    assert statuses == [200] * 10 + [429]


def test_one_time_links_and_old_passwords_cannot_be_guessed_either(client, user, settings):
    settings.SIGN_IN_ATTEMPTS = 1
    assert client.get(f"/sign-in/{user.pk}/wrong/").status_code == 403
    assert client.get(sign_in_path(user)).status_code == 429
    member = signed_in()
    assert [member.post("/password/").status_code for _ in range(2)] == [200, 429]


@pytest.mark.parametrize(
    ("proxies", "header", "expected"),
    [
        (0, "192.0.2.9", "127.0.0.1"),
        (1, "", "127.0.0.1"),
        (1, "192.0.2.66, 192.0.2.9", "192.0.2.9"),
        (2, "192.0.2.66, 192.0.2.9:4711, 192.0.2.1", "192.0.2.9"),
        (2, "192.0.2.66", "127.0.0.1"),
        (1, "[2001:db8::7]:4711", "2001:db8::/64"),
        (1, "::ffff:192.0.2.9", "192.0.2.9"),
    ],
)
def test_only_our_own_proxies_say_where_a_client_is(proxies, header, expected, rf, settings):
    settings.PROXY_COUNT = proxies
    assert client_address(rf.get("/", headers={"X-Forwarded-For": header})) == expected


def test_writes_are_limited_for_each_token_and_reads_are_not(settings, later):
    settings.WRITES_PER_MINUTE = 2
    visitor, busy, other = Client(), with_token("busy"), with_token("other")
    assert [send(visitor, "results", {}).status_code for _ in range(3)] == [401, 401, 429]
    replies = [send(busy, "results", document()) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [201, 201, 429]
    wait_s = re.fullmatch(r"Too many writes. Try again in (\d+) s.", replies[2].json()["detail"])[1]
    assert replies[2]["Retry-After"] == wait_s
    assert busy.get("/api/v1/results/?page_size=1").status_code == 200
    assert send(other, "results", document()).status_code == 201
    later(minutes=1)
    assert send(busy, "results", document()).status_code == 201


def test_writes_by_page_are_limited_too(settings):
    settings.WRITES_PER_MINUTE = 1
    client = staff()
    assert [client.post("/review/").status_code for _ in range(2)] == [302, 429]


def test_processes_share_one_limit(later):
    later(seconds=0)
    processes = [BatchedLimit(timedelta(minutes=1)) for _ in range(3)]
    passed = sum(process.spend("t", 2000) is None for _ in range(2000) for process in processes)
    assert 2000 <= passed <= 2000 * 1.03


def test_a_busy_lab_stays_under_the_default_and_seldom_costs_a_query(settings, later):
    later(seconds=0)
    limit, a_minute = BatchedLimit(timedelta(minutes=1)), 200 * 60 + 16 * 2 * 30
    with CaptureQueriesContext(connection) as queries:
        assert not any(limit.spend("t", settings.WRITES_PER_MINUTE) for _ in range(a_minute))
    assert len(queries) < a_minute / 50
