import uuid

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
            name="ConnectedModel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("input_price", models.DecimalField(decimal_places=4, max_digits=11)),
                ("output_price", models.DecimalField(decimal_places=4, max_digits=11)),
                (
                    "provider",
                    models.CharField(
                        choices=[
                            ("anthropic", "Anthropic"),
                            ("openai", "OpenAI"),
                            ("compatible", "An OpenAI-compatible server"),
                        ],
                        max_length=12,
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                ("url", models.CharField(blank=True, max_length=2000)),
                ("sealed_key", models.TextField(blank=True)),
                (
                    "account",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="agents.account"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Question",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("key", models.CharField(blank=True, max_length=200)),
                ("text", models.TextField()),
                ("asked_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("is_cleared", models.BooleanField(default=False)),
                (
                    "state",
                    models.CharField(
                        choices=[("working", "Working"), ("answered", "Answered"), ("stopped", "Stopped")],
                        default="working",
                        max_length=10,
                    ),
                ),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("claim", models.PositiveIntegerField(default=0)),
                ("transcript", models.TextField(blank=True)),
                ("steps", models.PositiveSmallIntegerField(default=0)),
                ("retries", models.PositiveSmallIntegerField(default=0)),
                ("code", models.CharField(blank=True, max_length=60)),
                ("message", models.TextField(blank=True)),
                ("answer", models.TextField(blank=True)),
                ("changes", models.ManyToManyField(related_name="+", to="approvals.change")),
                (
                    "member",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.member",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agents.project",
                    ),
                ),
                (
                    "token",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.token",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Request",
            fields=[
                ("input_price", models.DecimalField(decimal_places=4, max_digits=11)),
                ("output_price", models.DecimalField(decimal_places=4, max_digits=11)),
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("model", models.CharField(max_length=200)),
                ("sent_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("started", "Started"),
                            ("unknown", "Unknown"),
                            ("committed", "Committed"),
                            ("released", "Released"),
                        ],
                        default="started",
                        max_length=10,
                    ),
                ),
                ("currency", models.CharField(max_length=3)),
                ("input_tokens", models.PositiveBigIntegerField()),
                ("output_tokens", models.PositiveBigIntegerField()),
                ("problem", models.TextField(blank=True)),
                (
                    "account",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agents.account",
                    ),
                ),
                (
                    "question",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="requests",
                        to="spot.question",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="question",
            index=models.Index(fields=["member", "project", "-asked_at"], name="question_conversation"),
        ),
        migrations.AddIndex(
            model_name="question",
            index=models.Index(condition=models.Q(("state", "working")), fields=["due_at"], name="question_due"),
        ),
        migrations.AddConstraint(
            model_name="question",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key", ""), _negated=True), fields=("token", "key"), name="one_question_a_key"
            ),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(fields=["account", "-sent_at"], name="request_newest"),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(
                condition=models.Q(("state", "unknown")), fields=["account", "-sent_at"], name="request_unknown"
            ),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(condition=models.Q(("state", "started")), fields=["sent_at"], name="request_started"),
        ),
    ]
