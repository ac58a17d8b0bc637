import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("agents", "0001_initial"),
        ("approvals", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Connection",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        max_length=40,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[a-z0-9][a-z0-9_-]*\\Z",
                                "Use small letters, digits, - and _ only, as in shop or crm-read.",
                            )
                        ],
                    ),
                ),
                ("url", models.CharField(max_length=2000)),
                (
                    "header",
                    models.CharField(
                        default="Authorization",
                        max_length=60,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z][A-Za-z0-9_-]*\\Z", "A header’s name has letters, digits, - and _ only."
                            )
                        ],
                    ),
                ),
                ("sealed_credential", models.TextField(blank=True)),
                ("daily_reads", models.PositiveIntegerField(default=10000)),
                ("daily_writes", models.PositiveIntegerField(default=1000)),
                (
                    "timeout_seconds",
                    models.PositiveSmallIntegerField(
                        default=30,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(50),
                        ],
                    ),
                ),
                ("checked_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("problem", models.TextField(blank=True)),
                (
                    "account",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="connections",
                        to="agents.account",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Tool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=128)),
                ("definition", models.JSONField()),
                ("is_offered", models.BooleanField(default=True)),
                ("accepted", models.JSONField(null=True)),
                ("revision", models.PositiveIntegerField(default=1)),
                (
                    "tier",
                    models.CharField(
                        choices=[
                            ("read", "Read or draft"),
                            ("bounded", "Bounded"),
                            ("gated", "Gated"),
                            ("unavailable", "Unavailable"),
                        ],
                        default="unavailable",
                        max_length=12,
                    ),
                ),
                (
                    "kinds",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(
                            choices=[
                                ("tidying", "Tidying up"),
                                ("tracking", "What you track"),
                                ("paid", "Paid work"),
                                ("rules", "Standing rules"),
                                ("client", "Client-facing links and text"),
                                ("emails", "Emails and posts to publishers"),
                            ],
                            max_length=10,
                        ),
                        blank=True,
                        default=list,
                        size=None,
                    ),
                ),
                ("amount_argument", models.CharField(blank=True, max_length=200)),
                ("amount_is_minor", models.BooleanField(default=False)),
                ("currency_argument", models.CharField(blank=True, max_length=200)),
                ("currency", models.CharField(blank=True, max_length=3)),
                ("target_argument", models.CharField(blank=True, max_length=200)),
                ("quantity_argument", models.CharField(blank=True, max_length=200)),
                ("fields_argument", models.CharField(blank=True, max_length=200)),
                (
                    "connection",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tools",
                        to="connections.connection",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Alarm",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "change",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="approvals.change",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agents.member",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("change", "owner"), name="one_alarm_each")],
            },
        ),
        migrations.AddConstraint(
            model_name="connection",
            constraint=models.UniqueConstraint(fields=("account", "name"), name="one_connection_a_name"),
        ),
        migrations.AddConstraint(
            model_name="tool",
            constraint=models.UniqueConstraint(fields=("connection", "name"), name="one_tool_a_name"),
        ),
    ]
