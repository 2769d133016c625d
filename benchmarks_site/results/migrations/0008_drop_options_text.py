from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("results", "0007_convert_options_and_notes")]

    operations = [migrations.RemoveField(model_name="series", name="options_text")]
