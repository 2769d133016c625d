from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("snapshots", "0002_private_merges")]

    operations = [
        migrations.CreateModel(
            name="PrivateHardwareReference",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("slug", models.SlugField(max_length=100)),
                (
                    "snapshot",
                    models.ForeignKey(
                        on_delete=models.CASCADE,
                        related_name="private_references",
                        to="snapshots.snapshot",
                    ),
                ),
            ],
        ),
    ]
