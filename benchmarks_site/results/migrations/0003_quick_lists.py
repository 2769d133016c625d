from django.apps.registry import Apps
from django.db import migrations, models
from django.db.models import Exists, OuterRef, Subquery


def note_reruns(apps: Apps, schema_editor: object) -> None:
    results = apps.get_model("results", "Result").objects
    others = results.filter(series=OuterRef("pk")).exclude(pk=OuterRef("latest"))
    latest_at = results.filter(pk=OuterRef("latest")).values("measured_at")
    apps.get_model("results", "Series").objects.filter(Exists(others)).update(
        rerun_at=Subquery(latest_at)
    )


class Migration(migrations.Migration):
    dependencies = [("results", "0002_contributions")]

    operations = [
        migrations.AddIndex(
            model_name="result",
            index=models.Index(fields=["origin", "status", "id", "series"], name="results_by_kind"),
        ),
        migrations.AddField(
            model_name="series", name="rerun_at", field=models.DateTimeField(null=True)
        ),
        migrations.RunPython(note_reruns, migrations.RunPython.noop),
    ]
