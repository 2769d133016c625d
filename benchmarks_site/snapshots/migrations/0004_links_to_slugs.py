from typing import Any

from django.db import migrations


def convert_links_to_slugs(apps: Any, schema_editor: Any) -> None:
    """Replaces each link with its hardware's slugs, so that every hidden snapshot stays hidden."""
    for snapshot in apps.get_model("snapshots", "Snapshot").objects.only("pk"):
        for hardware in snapshot.private_hardware.all():
            for slug in (hardware.slug, *hardware.merged.values_list("slug", flat=True)):
                snapshot.private_references.create(slug=slug)


class Migration(migrations.Migration):
    dependencies = [("snapshots", "0003_private_references")]

    operations = [
        migrations.RunPython(convert_links_to_slugs, migrations.RunPython.noop),
        migrations.RemoveField(model_name="snapshot", name="private_hardware"),
    ]
