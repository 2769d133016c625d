from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0006_token_people"),
    ]

    operations = [
        migrations.AddField(
            model_name="deviceprice",
            name="is_private",
            field=models.BooleanField(default=False, editable=False),
        ),
    ]
