from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0006_merge_in_progress"),
    ]

    operations = [
        migrations.AddField(
            model_name="hardware",
            name="is_private",
            field=models.BooleanField(
                default=False,
                help_text="Hides it from those not signed in, unless a public model has a result on it.",
            ),
        ),
        migrations.AlterField(
            model_name="model",
            name="is_private",
            field=models.BooleanField(
                default=True,
                help_text="Hides its name, files and results from those not signed in.",
            ),
        ),
    ]
