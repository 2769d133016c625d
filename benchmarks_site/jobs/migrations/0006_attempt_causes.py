import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0005_earliest_price"),
        ("jobs", "0005_prepare_again"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="detail",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="attempt",
            name="is_withdrawn",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="attempt",
            name="result_was_refused",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="machine",
            name="disk_free_bytes",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="machine",
            name="disk_needed_bytes",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="machine",
            name="token",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="fleet.token",
            ),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="outcome",
            field=models.CharField(
                blank=True,
                choices=[
                    ("answered", "Answered"),
                    ("expired", "Expired"),
                    ("abandoned", "Abandoned"),
                    ("cancelled", "Cancelled"),
                    ("superseded", "Superseded"),
                    ("stopped", "Stopped"),
                    ("obstructed", "Obstructed"),
                    ("failed", "Failed"),
                ],
                max_length=10,
            ),
        ),
    ]
