from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("results", "0005_disturbed")]

    operations = [
        migrations.RenameField(model_name="series", old_name="options", new_name="options_text"),
        migrations.AddField(
            model_name="series", name="options", field=models.JSONField(default=dict)
        ),
        migrations.AddField(
            model_name="series",
            name="task",
            field=models.CharField(
                choices=[("inference", "Inference")], default="inference", max_length=20
            ),
        ),
        migrations.AddField(model_name="result", name="metrics", field=models.JSONField(null=True)),
    ]
