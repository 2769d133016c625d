from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("results", "0004_quantization")]

    operations = [
        migrations.AddField(
            model_name="result",
            name="disturbed",
            field=models.BooleanField(default=False),
        ),
    ]
