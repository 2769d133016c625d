import shutil
import uuid

import pytest
from django.test import Client

from benchmarks_site.catalog.lookup import check_model_name, find_entry, register_model
from benchmarks_site.catalog.models import Model
from benchmarks_site.imports import shipped
from benchmarks_site.results.models import Result
from tests.support.callers import contributor, send, signed_in, text_of, with_token
from tests.support.documents import document

pytestmark = pytest.mark.django_db

NO_INLINES = {f"{p}-{n}_FORMS": 0 for p in ("aliases", "graphs") for n in ("TOTAL", "INITIAL")}


@pytest.fixture
def secret(post):
    register_model("hushnet", private=True)
    model, runtime = {"name": "hushnet", "variant": "hushcut"}, {"name": "hushrt"}
    post(sent := document(model=model, runtime=runtime, hardware="box"))
    return sent


def test_a_private_name_is_answered_exactly_as_it_was_before_it_existed(request, post, client):
    post(document(hardware="box", model="open"))
    result_id = uuid.uuid4()
    queries = [
        *("model=hushnet", "model=hushnat", "model=hushnet&shape=1", "model=open,hushnet"),
        *("variant=hushcut", "variant=hushcat", "runtime=hushrt", "runtime=hushrr"),
    ]
    lists = ["/", "/results/", "/api/v1/results/", "/api/v1/pareto/"]
    paths = [
        *(f"{path}?{query}" for path in lists for query in queries),
        *("/?model=open", "/models/", "/models/hushnet/", "/hardware/", "/hardware/box/"),
        *("/hardware/box/?model=hushnet", "/api/v1/results/?hardware=box&format=csv"),
        *(f"/results/{result_id}/", f"/api/v1/results/{result_id}/"),
    ]

    def replies():
        return {p: (r.status_code, text_of(r)) for p in paths for r in [client.get(p)]}

    before = replies()
    post(request.getfixturevalue("secret") | {"id": str(result_id)})
    assert replies() == before


def test_accounts_and_runners_see_a_private_model_and_nothing_may_cache_it(secret):
    query = "?model=hushnet&variant=hushcut&runtime=hushrt"
    routes = [f"results/{query}&format=csv", f"pareto/{query}", f"results/{secret['id']}/"]
    pages = [f"/{query}", "/models/", "/models/hushnet/", "/hardware/box/", f"/results/{query}"]
    api = [f"/api/v1/{route}" for route in routes]
    for client, paths in [(signed_in(), pages + api), (with_token("lab"), api)]:
        for path in paths:
            reply = client.get(path)
            assert reply.status_code == 200 and "hushnet" in text_of(reply), path
            assert {"private", "no-store"} <= set(reply["Cache-Control"].split(", "))


def test_the_chart_never_falls_back_on_a_private_model(get):
    register_model("0-first", private=True)
    usual = find_entry(Model, "resnet50")
    usual.aliases.all().delete()
    Model.objects.filter(pk=usual.pk).update(name="renamed")
    assert get("pareto")["model"] != "0-first"


@pytest.mark.parametrize("name", ["ResNet-50", "rn18", "open", " O-pen ", "resnest101"])
def test_a_private_model_cannot_take_a_public_name(name):
    register_model("open", private=False)
    Model.objects.filter(name="resnest101").update(name="renamed")
    find_entry(Model, "renamed").aliases.all().delete()
    count = Model.objects.count()
    for claim in (check_model_name, register_model):
        with pytest.raises(ValueError, match="names the public model"):
            claim(name, private=True)
    assert Model.objects.filter(is_private=False).count() == count == Model.objects.count()


def test_a_private_name_stays_private():
    check_model_name("hushnet", private=True)
    assert find_entry(Model, "hushnet") is None
    model = register_model("hushnet", private=True)
    again = register_model("Hush-Net", private=False)
    assert again == model and again.is_private


def test_the_admin_can_hide_its_own_models_but_no_shipped_one(admin_client):
    def hide(model, name):
        form = {"name": name, "is_private": "on", **NO_INLINES}
        admin_client.post(f"/admin/catalog/model/{model.pk}/change/", form)
        return Model.objects.get(pk=model.pk).is_private

    assert not hide(find_entry(Model, "resnet50"), "renamed")
    assert hide(register_model("ours", private=False), "ours")


def test_an_upgrade_that_ships_a_private_name_leaves_the_private_model_alone(secret, tmp_path):
    shutil.copytree(shipped.DATA, tmp_path, dirs_exist_ok=True)
    with (tmp_path / "models.csv").open("a") as file:
        file.write("hush_net,Shipped title,other-name,3x8x8,,,,,\n")
    for table in (tmp_path / "hardware.csv", tmp_path / "prices.csv"):
        table.write_text("\n".join(table.read_text().splitlines()[:2]))
    header, *rows = (tmp_path / "published.csv").read_text().splitlines()
    row = next(row for row in rows if ",resnet50," in row)
    new_row = f"new-{row.replace(',resnet50,', ',hush_net,')}"
    (tmp_path / "published.csv").write_text(f"{header}\n{new_row}\n")
    # Otherwise the rows that this short table lacks would be retracted, one by one.
    Result.objects.update(shipped=False)

    def upgrade():
        shipped.load_catalog(tmp_path)
        shipped.load_published(tmp_path)
        model = find_entry(Model, "hushnet")
        return model.is_private, model.title, Result.objects.filter(series__model=model).count()

    assert upgrade() == (True, "", 1)
    Model.objects.update(is_private=False)
    assert upgrade() == (False, "Shipped title", 2)


def test_a_private_site_still_serves_its_people_and_tokens(settings, post):
    post(sent := document())
    settings.PRIVATE_SITE = True
    assert Client().get("/models/?a=1").url == "/sign-in/?next=/models/%3Fa%3D1"
    assert Client().get("/static/logo.svg").status_code == 200
    assert signed_in().get("/models/").status_code == 200
    runner = with_token("lab")
    assert runner.get(f"/api/v1/results/{sent['id']}/").status_code == 200
    assert send(runner, "results", document()).status_code == 201
    # A conflict would reveal the stored result.
    assert send(contributor(), "results", sent | {"batch": 2}).status_code == 201
