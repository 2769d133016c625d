import re

import pytest
from django.contrib import admin

from benchmarks_site.catalog.lookup import find_entry
from benchmarks_site.catalog.models import Hardware, Price
from benchmarks_site.fleet.tokens import find_token, runner_owner
from benchmarks_site.operations.management.commands.demo import price_this_machine
from benchmarks_site.results.models import Result
from runners.devices.cpu import detect_cpu
from tests.support.documents import document

pytestmark = pytest.mark.django_db

NO_ALIASES = {"aliases-TOTAL_FORMS": 0, "aliases-INITIAL_FORMS": 0}


def test_every_list_and_form_opens(admin_client, post):
    post(document())
    price_this_machine(detect_cpu(), None)
    for model in admin.site._registry:
        base = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
        assert admin_client.get(base, {"q": "t4"}).status_code == 200
        assert admin_client.get(f"{base}add/").status_code in (200, 403)
        if entry := model._default_manager.first():
            assert (
                admin_client.get(f"{base}{admin.utils.quote(entry.pk)}/change/").status_code == 200
            )


def test_results_are_found_by_name_id_and_status_and_come_in_pages(admin_client, post):
    def listed(**query):
        page = admin_client.get("/admin/results/result/", query).context["cl"]
        return [str(result.uuid) for result in page.result_list]

    failed = {"status": "failed", "reason": "It crashed.", "samples_ms": ()}
    post(
        sent := [document(model="My net"), document(model="My net", hardware="deadbeef", **failed)]
    )
    first, second = (each["id"] for each in sent)
    assert listed(q='"my NET"') == [second, first]
    assert listed(q="my t4") == listed(q=first[:8]) == listed(q=first.upper()) == [first]
    assert listed(q="deadbeef") == listed(q="my", status__exact="failed") == [second]
    every = [str(result.uuid) for result in Result.objects.order_by("-pk")]
    assert listed(p=3) == every[200:300]
    assert listed(p=4) == every[300:400]


def test_a_token_made_in_the_admin_is_shown_once_and_can_be_revoked(admin_client):
    form = {"name": "bench", "owner": runner_owner("lab").pk}
    page = admin_client.post("/admin/fleet/token/add/", form, follow=True).text
    secret = re.search(r"\w{8}\.\w{32}", page)[0]
    path = f"/admin/fleet/token/{admin.utils.quote(find_token(secret).pk)}/change/"
    assert secret not in admin_client.get(path).text
    admin_client.post(path, form | {"revoked": "on"})
    assert find_token(secret) is None


def test_a_result_can_be_retracted_but_not_edited_or_deleted(admin_client):
    result = Result.objects.first()
    base = f"/admin/results/result/{result.pk}/"
    admin_client.post(f"{base}change/", {"retract_because": "A typo", "latency_mean_ms": 0.1})
    after = Result.objects.get(pk=result.pk)
    assert (after.status, after.reason) == ("retracted", "A typo")
    assert after.latency_mean_ms == result.latency_mean_ms
    assert after.series.latest_valid is None
    assert admin_client.get(f"{base}change/").status_code == 200
    assert admin_client.post(f"{base}delete/", {"post": "yes"}).status_code == 403


def test_a_price_can_be_withdrawn_but_not_edited_or_deleted(admin_client):
    price = Price.objects.first()
    base = f"/admin/catalog/price/{price.pk}/"
    admin_client.post(f"{base}change/", {"withdrawn_reason": "Gone", "usd": 0.01})
    after = Price.objects.get(pk=price.pk)
    assert (after.withdrawn_reason, after.usd) == ("Gone", price.usd)
    assert admin_client.post(f"{base}delete/", {"post": "yes"}).status_code == 403


def test_new_hardware_is_found_by_other_spellings_and_cannot_take_an_alias(admin_client):
    admin_client.post("/admin/catalog/hardware/add/", {"name": "My Box", **NO_ALIASES})
    assert find_entry(Hardware, "my-box").name == "My Box"
    page = admin_client.post("/admin/catalog/hardware/add/", {"name": "tesla t4", **NO_ALIASES})
    assert "a spelling of NVIDIA T4" in page.text
