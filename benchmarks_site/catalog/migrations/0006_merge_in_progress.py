from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("catalog", "0005_edited_fields_and_earliest_price")]

    operations = [
        migrations.AddField(
            model_name="mergedhardware",
            name="in_progress",
            field=models.BooleanField(default=False),
        ),
    ]
