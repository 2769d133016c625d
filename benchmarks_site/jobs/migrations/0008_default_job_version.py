"""Every released agent reads jobs of version 2, including those that have not announced again."""

from typing import Any

from django.db import migrations, models


def raise_job_versions(apps: Any, schema_editor: Any) -> None:
    apps.get_model("jobs", "Machine").objects.filter(job_version=1).update(job_version=2)


class Migration(migrations.Migration):
    dependencies = [("jobs", "0007_earlier_attempts")]

    operations = [
        migrations.AlterField(
            "machine", "job_version", models.PositiveSmallIntegerField(default=2)
        ),
        migrations.RunPython(raise_job_versions, migrations.RunPython.noop),
    ]
