from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0007_private_by_default"),
    ]

    operations = [
        migrations.AddField(
            model_name="hardwarealias",
            name="is_private",
            field=models.BooleanField(
                default=False, help_text="Hides this name from those not signed in."
            ),
        ),
        migrations.AddField(
            model_name="mergedhardware",
            name="is_private",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="mergedhardware",
            name="private_details",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="price",
            name="is_private",
            field=models.BooleanField(default=False, editable=False),
        ),
    ]
