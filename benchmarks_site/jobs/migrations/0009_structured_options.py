"""Turns each job's options from text such as `fusion=off;threads=2` into JSON."""

import json

from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def write_as_json(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    jobs = apps.get_model("jobs", "Job").objects
    # The text is split as it was whenever the job was handed to an agent.
    converted = {
        text: json.dumps(dict(part.partition("=")[::2] for part in text.split(";") if part))
        for text in jobs.values_list("options", flat=True).distinct()
    }
    for text, as_json in converted.items():
        jobs.filter(options=text).update(options=as_json)
    # PostgreSQL alters no table while checks on its rows are pending.
    schema_editor.connection.check_constraints(["jobs_job"])


class Migration(migrations.Migration):
    dependencies = [("jobs", "0008_default_job_version")]

    operations = [
        migrations.RunPython(write_as_json),
        migrations.AlterField(
            model_name="job", name="options", field=models.JSONField(default=dict)
        ),
    ]
