"""Tests the People page, and how a person's access ends."""

import re
from datetime import timedelta
from io import StringIO

import pytest
from django.contrib.auth.models import Permission, User
from django.core.management import CommandError, call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from benchmarks_site.fleet import people
from benchmarks_site.fleet.models import Token
from benchmarks_site.fleet.tokens import active_tokens, find_token, issue_token, runner_owner
from benchmarks_site.fleet.views.sign_in import invitation_path, sign_in_path
from benchmarks_site.jobs.planning import lab_owners
from tests.support.callers import signed_in, staff

pytestmark = pytest.mark.django_db

PASSWORD = "a long test phrase"
SECRET = re.compile(r"\w{8}\.\w{32}")


@pytest.fixture
def ann():
    return User.objects.create_user("ann", password=PASSWORD, is_staff=True)


def admin(name="root"):
    return signed_in(name, is_staff=True, is_superuser=True)


def is_signed_in(client):
    return client.get("/password/").status_code == 200


def row_of(token):
    page = staff().get("/people/").text
    return re.search(rf'id="token-{token.prefix}".*?</tr>', page, re.DOTALL)[0]


def edit_in_admin(user, **switches):
    joined = {"date_joined_0": "2025-01-01", "date_joined_1": "00:00"}
    form = {"username": user.username, **joined, **switches}
    assert admin().post(f"/admin/auth/user/{user.pk}/change/", form).status_code == 302


def everyone_like(user):
    return User.objects.filter(pk=user.pk)


REMOVALS = {
    "page": lambda user: staff().post(f"/people/{user.pk}/remove/"),
    "admin": lambda user: edit_in_admin(user, is_staff="on"),
    "bulk update": lambda user: everyone_like(user).update(is_active=False),
    "deletion": lambda user: admin().post(f"/admin/auth/user/{user.pk}/delete/", {"post": "yes"}),
    "bulk deletion": lambda user: everyone_like(user).delete(),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_removing_a_person_ends_their_access_for_good(removal, ann):
    browser, bystander = signed_in("ann"), signed_in("bob")
    ann.refresh_from_db()
    links = [sign_in_path(ann), invitation_path(ann)]
    token, secret = issue_token("jetson", by=ann)
    _, other_secret = issue_token("pi")

    def check_ended():
        assert not is_signed_in(browser) and find_token(secret) is None
        assert [Client().get(link).status_code for link in links] == [403, 403]
        assert ">revoked<" in row_of(token) and "by ann" in row_of(token)
        assert [owner.name for owner in lab_owners()] == ["pi"]

    cookie = browser.cookies["sessionid"].value
    REMOVALS[removal](ann)
    check_ended()
    if "deletion" not in removal:
        staff().post(f"/people/{ann.pk}/restore/")
        browser.cookies["sessionid"] = cookie
        check_ended()
        assert Client().login(username="ann", password=PASSWORD)
    assert is_signed_in(bystander) and find_token(other_secret)


@pytest.mark.parametrize(
    "demote",
    [
        lambda user: staff().post(f"/people/{user.pk}/role/", {"role": "member"}),
        lambda user: edit_in_admin(user, is_active="on"),
        lambda user: everyone_like(user).update(is_staff=False),
    ],
)
def test_a_staff_token_ends_with_its_persons_staff_rights(demote, ann):
    staff_secret = issue_token("script", is_staff=True, by=ann)[1]
    runner_secret = issue_token("jetson", by=ann)[1]
    demote(ann)
    assert find_token(staff_secret) is None
    staff().post(f"/people/{ann.pk}/role/", {"role": "staff"})
    assert everyone_like(ann).get().is_staff
    assert find_token(staff_secret) is None and find_token(runner_secret)


def test_every_way_of_making_a_token_records_its_maker(ann):
    def by_command(*arguments):
        call_command("create_token", "pi", *arguments, stdout=(output := StringIO()))
        return output.getvalue()

    form = {"name": "label", "owner": runner_owner("t4").pk}
    texts = [
        staff().post("/runners/new/", {"name": "jetson"}).text,
        admin().post("/admin/fleet/token/add/", form, follow=True).text,
        by_command("--by", "ann"),
        by_command(),
    ]
    tokens = [find_token(SECRET.search(text)[0]) for text in texts]
    assert [(t.made_with, t.made_by, t.person and t.person.username) for t in tokens] == [
        ("page", "staff", "staff"),
        ("admin", "root", "root"),
        ("command", "ann", "ann"),
        ("command", "", None),
    ]
    with pytest.raises(CommandError, match="No account"):
        by_command("--by", "nobody")
    User.objects.create_user("bob")
    with pytest.raises(CommandError, match="bob is not staff"):
        by_command("--by", "bob", "--staff")


def test_a_token_of_unknown_maker_can_be_assigned_once_and_revoked(ann):
    token, secret = Token.objects.create_key(name="old", owner=runner_owner("old"), is_staff=True)
    assert "maker unknown" in row_of(token) and find_token(secret)
    client, bob = staff(), User.objects.create_user("bob")

    def assign(person):
        path = f"/people/tokens/{token.prefix}/assign/"
        return client.post(path, {"person": person}, follow=True).text

    assert "Choose a person from" in assign("x")
    assert "bob is not staff" in assign(bob.pk)
    assert "now belongs to ann" in assign(ann.pk)
    assert "already belongs" in assign(User.objects.get(username="staff").pk)
    client.post(f"/people/tokens/{token.prefix}/revoke/")
    assert find_token(secret) is None


def test_an_expired_token_looks_expired():
    token, _ = issue_token("jetson")
    Token.objects.update(expiry_date=timezone.now() - timedelta(days=1))
    assert ">expired<" in row_of(token) and not active_tokens()
    assert ">expired<" in admin().get("/admin/fleet/token/").text.lower()
    assert "jetson" not in staff().get("/runners/").text


def test_a_tokens_use_is_recorded_without_a_write_for_every_request(client):
    token, secret = issue_token("jetson")
    assert "No use recorded" in row_of(token)
    with CaptureQueriesContext(connection) as queries:
        for _ in range(3):
            client.get("/api/v1/jobs/", headers={"Authorization": f"Token {secret}"})
        assert sum(query["sql"].startswith("UPDATE") for query in queries) == 1
    token.refresh_from_db()
    assert f"{token.last_used_at:%Y-%m-%d %H:%M}" in row_of(token)


def test_removal_first_names_the_runners_and_lets_staff_take_one_over(ann):
    made = {name: issue_token(name, by=ann) for name in ("jetson", "raspberry")}
    made["script"] = issue_token("script", is_staff=True, by=ann)
    made["elsewhere"] = issue_token("elsewhere", by=User.objects.create_user("bob"))
    client, path = staff(), f"/people/{ann.pk}/remove/"
    page = client.get(path).text
    assert [token.prefix in page for token, _ in made.values()] == [True, True, True, False]
    assert active_tokens().count() == 4
    ticked = [made[name][0].prefix for name in ("jetson", "script", "elsewhere")]
    client.post(path, {"take_over": ticked})
    assert set(active_tokens().values_list("name", "person__username", "made_by")) == {
        ("jetson", "staff", "ann"),
        ("elsewhere", "bob", "bob"),
    }


def test_a_new_person_chooses_a_password_by_a_link_that_works_once(settings):
    settings.PRIVATE_SITE = True
    page = staff().post("/people/new/", {"username": "eve", "role": "member"}).text
    link, eve = re.search(r"/sign-in/\d+/[\w-]+/", page)[0], Client()
    assert [Client().get(link).status_code for _ in range(2)] == [200, 200]
    assert "too short" in eve.post(link, {"new_password1": "x", "new_password2": "x"}).text
    eve.post(link, {"new_password1": PASSWORD, "new_password2": PASSWORD})
    assert is_signed_in(eve) and eve.get("/people/").status_code == 403
    assert Client().get(link).status_code == 403
    assert Client().login(username="eve", password=PASSWORD)
    again = staff().post("/people/new/", {"username": "Eve", "role": "member"})
    assert again.status_code == 400 and "already an account eve" in again.text


def test_staff_can_neither_touch_an_admin_nor_make_one(ann):
    root, client = User.objects.create_superuser("root"), staff()
    for action in ("remove", "role", "link", "restore"):
        page = client.post(f"/people/{root.pk}/{action}/", {"role": "member"}, follow=True).text
        assert "Only an admin" in page
    client.post(f"/people/{ann.pk}/role/", {"role": "admin"})
    client.post("/people/new/", {"username": "eve", "role": "admin"})
    assert list(User.objects.filter(is_superuser=True, is_active=True)) == [root]


def test_a_password_link_gives_its_maker_no_new_rights(ann):
    link = invitation_path(ann)
    admin().post(f"/people/{ann.pk}/role/", {"role": "admin"})
    assert Client().get(link).status_code == 403
    bob = User.objects.create_user("bob")
    bob.user_permissions.add(Permission.objects.get(codename="change_user"))
    assert "that you lack" in staff().post(f"/people/{bob.pk}/link/", follow=True).text


def test_the_last_admin_cannot_be_locked_out():
    first, second = (User.objects.create_superuser(name) for name in ("root", "other"))
    for action in ("remove", "role"):
        page = admin().post(f"/people/{first.pk}/{action}/", {"role": "member"}, follow=True).text
        assert "your own access" in page
    # Each request has loaded its own account before the other's change.
    people.remove_person(first, everyone_like(second).get(), [])
    with pytest.raises(people.ChangeRefusedError):
        people.remove_person(second, first, [])
    assert everyone_like(first).get().is_active


def test_the_admin_site_cannot_remove_or_demote_the_last_admin(ann):
    root = admin()
    last = User.objects.get(username="root")
    ann.user_permissions.set(Permission.objects.filter(content_type__model="user"))
    joined = {"date_joined_0": "2025-01-01", "date_joined_1": "00:00"}
    bulk = {"action": "delete_selected", "_selected_action": last.pk, "post": "yes"}
    for actor in (root, signed_in("ann")):
        edit = actor.post(f"/admin/auth/user/{last.pk}/change/", {"username": "root", **joined})
        deletion = actor.post(f"/admin/auth/user/{last.pk}/delete/", {"post": "yes"})
        bulk_deletion = actor.post("/admin/auth/user/", bulk)
        assert [reply.status_code for reply in (edit, deletion, bulk_deletion)] == [302, 403, 403]
        assert everyone_like(last).filter(is_active=True, is_staff=True, is_superuser=True).exists()
