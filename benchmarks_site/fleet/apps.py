"""Connects the signal receivers that end access and record when tokens are used."""

from django.apps import AppConfig
from django.conf import settings
from django.core.signals import request_finished
from django.db.models.signals import pre_delete, pre_save


class FleetConfig(AppConfig):
    name = "benchmarks_site.fleet"

    def ready(self) -> None:
        # These import models, which can't be done until the apps have loaded.
        from benchmarks_site.fleet import people, tokens

        pre_save.connect(people.end_access_on_change, settings.AUTH_USER_MODEL)
        pre_delete.connect(people.end_access_on_delete, settings.AUTH_USER_MODEL)
        request_finished.connect(tokens.record_use)
