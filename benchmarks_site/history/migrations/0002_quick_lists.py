import django.db.models.deletion
from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.models import OuterRef, Subquery


def copy_from_results(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    result = apps.get_model("results", "Result").objects.filter(pk=OuterRef("result"))
    apps.get_model("history", "Notice").objects.update(
        model=Subquery(result.values("series__model")),
        measured_at=Subquery(result.values("measured_at")),
    )
    # PostgreSQL alters no table that has checks waiting.
    schema_editor.connection.check_constraints(["history_notice"])


def _model(null: bool) -> "models.ForeignKey[models.Model, models.Model]":
    return models.ForeignKey(
        "catalog.model", django.db.models.deletion.CASCADE, null=null, related_name="+"
    )


class Migration(migrations.Migration):
    dependencies = [("catalog", "0003_merged_hardware"), ("history", "0001_initial")]

    operations = [
        migrations.AddField("notice", "model", _model(null=True)),
        migrations.AddField("notice", "measured_at", models.DateTimeField(null=True)),
        migrations.RunPython(copy_from_results, migrations.RunPython.noop),
        migrations.AlterField("notice", "model", _model(null=False)),
        migrations.AlterField("notice", "measured_at", models.DateTimeField()),
    ]
