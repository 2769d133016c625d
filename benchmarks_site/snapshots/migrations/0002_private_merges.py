from typing import Any

from django.db import migrations, models


def link_private_hardware(apps: Any, schema_editor: Any) -> None:
    """Links each private model's snapshots to the hardware that visitors can't see."""
    series = apps.get_model("results", "Series").objects
    public = series.filter(model__is_private=False).values("hardware")
    hidden = series.filter(hardware__is_private=True).exclude(hardware__in=public)
    snapshots = apps.get_model("snapshots", "Snapshot").objects.filter(model__is_private=True)
    for snapshot in snapshots.only("model"):
        of_model = hidden.filter(model=snapshot.model_id)
        snapshot.private_hardware.set(set(of_model.values_list("hardware", flat=True)))


class Migration(migrations.Migration):
    dependencies = [
        ("results", "0005_disturbed"),
        ("catalog", "0008_private_merges"),
        ("snapshots", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="snapshot",
            name="private_hardware",
            field=models.ManyToManyField(related_name="+", to="catalog.hardware"),
        ),
        migrations.RunPython(link_private_hardware, migrations.RunPython.noop),
    ]
