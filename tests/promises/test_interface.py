import pytest
from django.core.management import call_command

from tests.promises.interface import interface, promised


@pytest.fixture(scope="module")
def today():
    return interface()


def test_no_route_field_command_flag_or_migration_has_gone_or_changed(today):
    assert sorted(promised() - today) == []


def test_whatever_is_new_is_promised_too(today):
    assert sorted(today - promised()) == [], "Run: python -m tests.promises.interface"


@pytest.mark.django_db
def test_no_migration_is_missing(capsys):
    call_command("makemigrations", "--check", "--dry-run")
    assert "No changes" in capsys.readouterr().out
