from django.db import migrations, models
from django.utils import timezone


class Migration(migrations.Migration):
    initial = True
    operations = [
        migrations.CreateModel(
            name="Cart",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("email", models.EmailField(max_length=254)),
                ("touched_at", models.DateTimeField(default=timezone.now)),
            ],
        )
    ]
