"""Makes a test client for each role."""

import json

from django.contrib.auth.models import User
from django.test import Client

from benchmarks_site.fleet.tokens import issue_token


def with_token(name, **kind):
    return Client(headers={"Authorization": f"Token {issue_token(name, **kind)[1]}"})


def signed_in(name="member", **fields):
    client = Client()
    client.force_login(User.objects.get_or_create(username=name, defaults=fields)[0])
    return client


def staff():
    """Returns a staff account's client. It is no superuser, and has no admin permissions."""
    return signed_in("staff", is_staff=True)


def contributor(name="outsider"):
    return with_token(name, needs_approval=True)


def send(client, route, body, **query):
    return client.post(
        f"/api/v1/{route}/", json.dumps(body), "application/json", query_params=query
    )


def text_of(response):
    return b"".join(response).decode(errors="replace")
