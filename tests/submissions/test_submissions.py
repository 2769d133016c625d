"""A form takes effect once, even if it is sent twice or after the sign-in has expired."""

import html
import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from django.utils import timezone

from benchmarks_site.catalog.forms import ANOTHER_OFFER
from benchmarks_site.catalog.models import Price
from benchmarks_site.fleet.models import Owner, Token
from benchmarks_site.fleet.tokens import find_token, runner_owner
from benchmarks_site.imports.models import Import
from benchmarks_site.jobs.models import Job, ModelFile, Sweep
from benchmarks_site.snapshots.models import Snapshot
from benchmarks_site.submissions import repeats
from benchmarks_site.submissions.expiry import STARTED_AT_HEADER
from benchmarks_site.submissions.models import Submission
from tests.support.snapshots import skip_drawing

pytestmark = pytest.mark.django_db

PASSWORD = "a long test phrase"
SECRET = re.compile(r"\w{8}\.\w{32}")
SWEEP = {"model": "resnet18", "runtimes": "onnxruntime", "effort": "quick"}
TABLE = "model,hardware,latency_mean_ms\nnet,box,3\n"


@pytest.fixture
def browser(staff):
    client = Client(enforce_csrf_checks=True)
    client.force_login(User.objects.create_superuser("ann", password=PASSWORD))
    return client


def hidden_fields(page):
    pairs = re.findall(r'<input type="hidden" name="([^"]+)" value="([^"]*)"', page.text)
    return {name: html.unescape(value) for name, value in pairs}


def filled(browser, path, **fields):
    return hidden_fields(browser.get(path)) | fields


def double_click(browser, path, form):
    """Posts a form twice, and drops the first reply and its cookies as a browser does."""
    first = browser.post(path, form)
    browser.cookies.pop("messages", None)
    return first, browser.post(path, form, follow=True)


@pytest.mark.parametrize(
    ("path", "fields", "table"),
    [
        ("/sweeps/new/", SWEEP, Sweep),
        ("/import/", {"text": TABLE}, Import),
        ("/snapshots/new/?model=resnet50", {"title": "Ours"}, Snapshot),
    ],
)
def test_a_double_click_makes_one_thing_and_leads_to_it(path, fields, table, browser, monkeypatch):
    skip_drawing(monkeypatch)
    first, second = double_click(browser, path, filled(browser, path, **fields))
    assert table.objects.count() == 1 and second.redirect_chain == [(first.url, 302)]


def test_the_same_values_on_a_fresh_page_or_new_values_on_the_old_one_are_a_new_form(browser):
    form = filled(browser, "/sweeps/new/", **SWEEP)
    for sent in (form, form | {"effort": "standard"}, filled(browser, "/sweeps/new/", **SWEEP)):
        browser.post("/sweeps/new/", sent)
    assert Sweep.objects.count() == 3


def test_files_are_told_apart_by_their_content(browser):
    form = filled(browser, "/import/")
    for text in (TABLE, TABLE, TABLE.replace("3", "4")):
        browser.post("/import/", form | {"file": SimpleUploadedFile("a.csv", text.encode())})
    assert Import.objects.count() == 2


@pytest.mark.parametrize("path", ["/runners/new/", "/admin/fleet/token/add/"])
def test_a_double_click_shows_the_one_token_and_the_database_does_not(path, browser):
    form = filled(browser, path, name="jetson", owner=runner_owner("lab").pk)
    _, second = double_click(browser, path, form)
    secret = SECRET.search(second.text)[0]
    assert find_token(secret) == Token.objects.get(name="jetson")
    assert "no-store" in second["Cache-Control"]
    assert secret.encode() not in bytes(Submission.objects.get().encrypted_reply)


def test_a_double_click_on_retry_reports_what_the_first_click_did(browser, staff, agent):
    page = f"/sweeps/{staff.sweep()['id']}/"
    Job.objects.update(state="failed")
    _, second = double_click(browser, f"{page}steer/?action=retry", filled(browser, page))
    assert second.text.count("Queued 1 job again") == 1


def test_a_double_click_adds_one_price_and_says_so_once(browser):
    path, before = "/hardware/nvidia-t4/price/", Price.objects.count()
    price = {"kind": "rent", "usd": 1, "date": timezone.localdate(), "source": "a quote"}
    offer = {"offer": ANOTHER_OFFER, "provider": "Ours", "units": 1}
    _, second = double_click(browser, path, filled(browser, path, **price, **offer))
    assert Price.objects.count() == before + 1 and second.text.count("Saved.") == 1


def test_a_refused_form_can_be_sent_again(browser):
    runner_owner("jetson")
    form = filled(browser, "/runners/new/", name="jetson")
    assert browser.post("/runners/new/", form).status_code == 400
    Owner.objects.filter(name="jetson").delete()
    assert SECRET.search(browser.post("/runners/new/", form).text)


def test_a_form_that_never_finished_is_not_run_again_until_it_is_forgotten(browser, monkeypatch):
    monkeypatch.setattr(repeats, "MAX_WAIT_S", 0)
    form = filled(browser, "/sweeps/new/", **SWEEP)
    browser.post("/sweeps/new/", form)
    Submission.objects.update(encrypted_reply=None)
    assert browser.post("/sweeps/new/", form).status_code == 409 and Sweep.objects.count() == 1
    Submission.objects.update(received_at=timezone.now() - repeats.REMEMBERED_FOR)
    assert browser.post("/sweeps/new/", form).status_code == 302


def expire(minutes_ago=1):
    Session.objects.update(expire_date=timezone.now() - timedelta(minutes=minutes_ago))


def upload_begun_an_hour_ago(browser, form):
    started = {f"HTTP_{STARTED_AT_HEADER}": (timezone.now() - timedelta(hours=1)).isoformat()}
    form = form | {"name": "ours", "file": SimpleUploadedFile("ours.onnx", b"weights")}
    return browser.post("/model-files/new/", form, **started)


def test_an_upload_that_began_signed_in_is_accepted(browser):
    form = filled(browser, "/model-files/new/")
    expire()
    reply = upload_begun_an_hour_ago(browser, form)
    assert ModelFile.objects.get().uploaded_by == "ann"
    assert browser.get(reply.url).status_code == 200


@pytest.mark.parametrize("cause", ["expired before", "removed", "removed and restored"])
def test_any_other_upload_is_refused_with_a_message(cause, browser):
    form, ann = filled(browser, "/model-files/new/"), User.objects.get()
    expire(minutes_ago=61 if cause == "expired before" else 1)
    for is_active in {"removed": [False], "removed and restored": [False, True]}.get(cause, []):
        ann.is_active = is_active
        ann.save()
    reply = upload_begun_an_hour_ago(browser, form)
    assert reply.status_code == 403 and "nothing is saved yet" in reply.text
    assert not ModelFile.objects.exists()


@pytest.mark.parametrize("is_private_site", [False, True])
@pytest.mark.parametrize(
    ("path", "fields", "table"),
    [("/sweeps/new/", SWEEP, Sweep), ("/import/", {"text": TABLE + '"<b>",box,4'}, Import)],
)
def test_a_form_sent_after_the_sign_in_expired_is_finished_after_signing_in(
    path, fields, table, is_private_site, browser, settings
):
    settings.PRIVATE_SITE = is_private_site
    form = filled(browser, path, **fields)
    expire()
    page = browser.post(path, form)
    assert "Your sign-in has expired" in page.text and not table.objects.exists()
    for password in ("a slip of the hand", PASSWORD):
        attempt = hidden_fields(page) | {"username": "ann", "password": password}
        page = browser.post("/sign-in/", attempt, follow=True)
    assert f'action="{path}"' in page.text and "<b>" not in page.text
    assert hidden_fields(page).items() >= fields.items()
    assert browser.post(path, hidden_fields(page)).status_code == 302
    assert table.objects.count() == 1 and browser.get("/resume/").url == "/"


def test_a_form_opened_before_signing_in_again_is_offered_again_if_it_is_ours(browser):
    form = filled(browser, "/sweeps/new/", **SWEEP)
    expire()
    browser.post("/sign-in/", filled(browser, "/sign-in/", username="ann", password=PASSWORD))
    for origin in ({}, {"Origin": "http://elsewhere.example"}):
        assert "was not accepted" in browser.post("/sweeps/new/", form, headers=origin).text
    page = browser.post("/sweeps/new/", form, headers={"Origin": "http://testserver"})
    assert page.status_code == 403 and not Sweep.objects.exists()
    browser.post("/sweeps/new/", hidden_fields(page))
    assert Sweep.objects.get().effort == "quick"


def test_a_form_from_another_site_and_a_password_are_never_held(browser):
    form = filled(browser, "/password/", old_password=PASSWORD)
    expire()
    assert browser.post("/password/", form).url.startswith("/sign-in/")
    forged = browser.post("/import/", {"csrfmiddlewaretoken": "x" * 64, "text": TABLE})
    assert forged.status_code == 403 and "held_form" not in forged.text
