import uuid

import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.core.serializers.json
import django.db.models.deletion
import django.db.models.functions.text
import django.utils.timezone
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("agents", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Tightenings",
            fields=[
                (
                    "account",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="agents.account",
                    ),
                ),
                ("times", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="Change",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                (
                    "via",
                    models.CharField(
                        choices=[("button", "Their own button"), ("agent", "Their agent"), ("spot", "Spot")],
                        max_length=10,
                    ),
                ),
                ("asked_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("operation", models.CharField(max_length=200)),
                ("version", models.CharField(max_length=64)),
                ("args", models.JSONField()),
                ("digest", models.CharField(max_length=64)),
                ("reason", models.TextField(blank=True)),
                ("preview", models.JSONField(default=dict, encoder=django.core.serializers.json.DjangoJSONEncoder)),
                ("seal", models.CharField(max_length=64)),
                ("facts", models.JSONField(default=dict)),
                ("line", models.PositiveSmallIntegerField(null=True)),
                ("budget", models.JSONField(default=dict)),
                ("capped", models.BooleanField(default=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("queued", "Approved, not yet applied"),
                            ("running", "Under way"),
                            ("applied", "Applied"),
                            ("refused", "Refused"),
                            ("dismissed", "Dismissed"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                            ("failed", "Failed"),
                            ("unknown", "Outcome unknown"),
                            ("taken_back", "Taken back"),
                        ],
                        max_length=12,
                    ),
                ),
                ("code", models.CharField(blank=True, max_length=60)),
                ("message", models.TextField(blank=True)),
                ("due_at", models.DateTimeField(null=True)),
                ("expires_at", models.DateTimeField(null=True)),
                ("decided_at", models.DateTimeField(null=True)),
                ("note", models.TextField(blank=True)),
                ("left_out", models.JSONField(default=list)),
                (
                    "declined",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                (
                    "authority",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("safety", "which only reduces risk"),
                            ("button", "by hand"),
                            ("approval", "with approval"),
                            ("draft", "as a draft"),
                            ("lease", "within its run’s lease"),
                            ("mandate", "under its mandate"),
                            ("at_once", "under Apply at once"),
                        ],
                        max_length=10,
                    ),
                ),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("reservation", models.CharField(blank=True, max_length=60)),
                ("result", models.JSONField(default=dict, encoder=django.core.serializers.json.DjangoJSONEncoder)),
                ("undo", models.JSONField(encoder=django.core.serializers.json.DjangoJSONEncoder, null=True)),
                ("applied_at", models.DateTimeField(null=True)),
                (
                    "account",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="changes",
                        to="agents.account",
                    ),
                ),
                (
                    "decided_by",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.member",
                    ),
                ),
                (
                    "member",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="changes",
                        to="agents.member",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="changes",
                        to="agents.project",
                    ),
                ),
                (
                    "token",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="changes",
                        to="agents.token",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Plan",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("version", models.PositiveIntegerField()),
                ("sentence", models.TextField()),
                ("terms", models.JSONField()),
                ("baseline", models.JSONField()),
                ("allowances", models.JSONField()),
                ("daily", models.JSONField()),
                ("estimate", models.JSONField()),
                ("tolerances", models.JSONField()),
                ("policy_version", models.PositiveIntegerField()),
                ("digest", models.CharField(max_length=64)),
                ("made_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "made_by",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.member",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                (
                    "via",
                    models.CharField(
                        choices=[("button", "Their own button"), ("agent", "Their agent"), ("spot", "Spot")],
                        max_length=10,
                    ),
                ),
                (
                    "ancestors",
                    django.contrib.postgres.fields.ArrayField(base_field=models.UUIDField(), default=list, size=None),
                ),
                ("workflow", models.CharField(max_length=30)),
                ("subject", models.CharField(blank=True, db_index=True, max_length=80)),
                ("goal", models.TextField()),
                ("currency", models.CharField(max_length=3)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("awaiting_approval", "Awaiting approval"),
                            ("scheduled", "Scheduled"),
                            ("running", "Running"),
                            ("needs_decision", "Needs a decision"),
                            ("reconciling", "Reconciling"),
                            ("completed", "Completed"),
                            ("partly_completed", "Partly completed"),
                            ("ended", "Ended"),
                            ("expired", "Expired"),
                            ("failed", "Failed"),
                        ],
                        default="awaiting_approval",
                        max_length=20,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("starts_at", models.DateTimeField()),
                ("ends_at", models.DateTimeField()),
                ("approved_at", models.DateTimeField(null=True)),
                ("closed_at", models.DateTimeField(null=True)),
                ("note", models.TextField(blank=True)),
                (
                    "recent_steps",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=64), default=list, size=None
                    ),
                ),
                ("duplicates_prevented", models.PositiveIntegerField(default=0)),
                ("missed_stop", models.BooleanField(default=False)),
                (
                    "account",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="agents.account",
                    ),
                ),
                (
                    "member",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="runs",
                        to="agents.member",
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="children",
                        to="approvals.run",
                    ),
                ),
                (
                    "plan",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.DO_NOTHING, related_name="+", to="approvals.plan"
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="agents.project",
                    ),
                ),
                (
                    "request",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="planned", to="approvals.change"
                    ),
                ),
                (
                    "token",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="runs",
                        to="agents.token",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Receipt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "before",
                    models.CharField(
                        choices=[
                            ("awaiting_approval", "Awaiting approval"),
                            ("scheduled", "Scheduled"),
                            ("running", "Running"),
                            ("needs_decision", "Needs a decision"),
                            ("reconciling", "Reconciling"),
                            ("completed", "Completed"),
                            ("partly_completed", "Partly completed"),
                            ("ended", "Ended"),
                            ("expired", "Expired"),
                            ("failed", "Failed"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "after",
                    models.CharField(
                        choices=[
                            ("awaiting_approval", "Awaiting approval"),
                            ("scheduled", "Scheduled"),
                            ("running", "Running"),
                            ("needs_decision", "Needs a decision"),
                            ("reconciling", "Reconciling"),
                            ("completed", "Completed"),
                            ("partly_completed", "Partly completed"),
                            ("ended", "Ended"),
                            ("expired", "Expired"),
                            ("failed", "Failed"),
                        ],
                        max_length=20,
                    ),
                ),
                ("code", models.CharField(max_length=60)),
                ("text", models.TextField()),
                ("facts", models.JSONField(encoder=django.core.serializers.json.DjangoJSONEncoder)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "by",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.member",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="receipts", to="approvals.run"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="plan",
            name="run",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="plans", to="approvals.run"
            ),
        ),
        migrations.CreateModel(
            name="Observation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("gauge", models.CharField(max_length=40)),
                ("value", models.FloatField()),
                ("sample", models.PositiveIntegerField()),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="observations",
                        to="approvals.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Handoff",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "rule",
                    models.CharField(
                        choices=[
                            ("done", "The work is done"),
                            ("intent", "Intent is missing"),
                            ("authority", "Authority ends"),
                            ("budget", "A budget is spent"),
                            ("plan", "The plan changed"),
                            ("evidence", "Evidence is weak or stale"),
                            ("environment", "The environment refuses"),
                            ("progress", "No progress"),
                        ],
                        max_length=12,
                    ),
                ),
                ("code", models.CharField(max_length=60)),
                ("finding", models.JSONField()),
                ("keep", models.CharField(blank=True, max_length=200)),
                ("keep_up_to", models.PositiveIntegerField(default=0)),
                ("checkpoint", models.TextField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "answer",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("keep", "Kept or reduced"),
                            ("revise", "Sent back to revise"),
                            ("grant", "Granted once"),
                            ("end", "Ended"),
                            ("none", "Not answered"),
                        ],
                        max_length=10,
                    ),
                ),
                ("answered_at", models.DateTimeField(null=True)),
                ("note", models.TextField(blank=True)),
                ("needless", models.BooleanField(default=False)),
                (
                    "answered_by",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.member",
                    ),
                ),
                (
                    "card",
                    models.OneToOneField(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="approvals.change"
                    ),
                ),
                (
                    "step",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="approvals.change"
                    ),
                ),
                (
                    "plan",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="approvals.plan",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="handoffs", to="approvals.run"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="change",
            name="run",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="steps",
                to="approvals.run",
            ),
        ),
        migrations.CreateModel(
            name="StopSwitch",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("covers", models.CharField(max_length=60)),
                ("label", models.CharField(max_length=320)),
                ("pressed_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "account",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="stop_switches",
                        to="agents.account",
                    ),
                ),
                (
                    "pressed_by",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="agents.member"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="AlwaysAsk",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "member",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="always_ask",
                        to="agents.member",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="agents.project"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("member", "project"), name="always_ask_once")],
            },
        ),
        migrations.CreateModel(
            name="ApplyRow",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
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
                ),
                (
                    "spot",
                    models.CharField(
                        choices=[("at_once", "Apply at once"), ("ask", "Ask me first"), ("off", "Off")],
                        default="ask",
                        max_length=10,
                    ),
                ),
                (
                    "agents",
                    models.CharField(
                        choices=[("at_once", "Apply at once"), ("ask", "Ask me first"), ("off", "Off")],
                        default="ask",
                        max_length=10,
                    ),
                ),
                ("daily_limit", models.PositiveIntegerField(null=True)),
                (
                    "member",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="apply_rows",
                        to="agents.member",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("member", "kind"), name="one_row_a_kind")],
            },
        ),
        migrations.CreateModel(
            name="Budget",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("series", models.UUIDField(default=uuid.uuid4)),
                ("covers", models.CharField(max_length=200)),
                (
                    "excepted",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=200), blank=True, default=list, size=None
                    ),
                ),
                (
                    "tier",
                    models.CharField(
                        choices=[
                            ("read", "Read or draft"),
                            ("bounded", "Bounded"),
                            ("gated", "Gated"),
                            ("unavailable", "Unavailable"),
                        ],
                        default="bounded",
                        max_length=12,
                    ),
                ),
                ("currency", models.CharField(default="USD", max_length=3)),
                ("call_amount", models.PositiveBigIntegerField(blank=True, null=True)),
                ("call_quantity", models.PositiveIntegerField(blank=True, null=True)),
                ("call_bytes", models.PositiveIntegerField(blank=True, null=True)),
                ("call_fields", models.PositiveIntegerField(blank=True, null=True)),
                (
                    "allowed_fields",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=200), blank=True, default=list, size=None
                    ),
                ),
                (
                    "target_class",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("contact", "Existing contacts"),
                            ("consented", "Contacts who gave consent"),
                            ("internal", "Internal contacts"),
                        ],
                        max_length=12,
                    ),
                ),
                (
                    "allowed_targets",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=320), blank=True, default=list, size=None
                    ),
                ),
                (
                    "window",
                    models.CharField(
                        choices=[("hour", "an hour"), ("day", "a day"), ("run", "a run")], default="day", max_length=4
                    ),
                ),
                ("window_calls", models.PositiveIntegerField(blank=True, null=True)),
                ("window_amount", models.PositiveBigIntegerField(blank=True, null=True)),
                ("window_quantity", models.PositiveIntegerField(blank=True, null=True)),
                (
                    "approvers",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=30), blank=True, default=list, size=None
                    ),
                ),
                ("approvals_needed", models.PositiveSmallIntegerField(default=1)),
                ("approval_minutes", models.PositiveSmallIntegerField(blank=True, null=True)),
                ("outside_check", models.CharField(blank=True, max_length=200)),
                ("granted_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "account",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="budgets",
                        to="agents.account",
                    ),
                ),
                (
                    "granted_by",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.member",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("ended_at", None)), fields=("account", "series"), name="one_live_grant"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("seal", models.CharField(max_length=64)),
                ("confirmed", models.TextField(blank=True)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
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
                    "change",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="approvals",
                        to="approvals.change",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("change", "member"), name="one_approval_each")],
            },
        ),
        migrations.CreateModel(
            name="Hold",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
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
                ),
                (
                    "mode",
                    models.CharField(
                        choices=[("at_once", "Apply at once"), ("ask", "Ask me first"), ("off", "Off")], max_length=10
                    ),
                ),
                ("set_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "account",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="holds",
                        to="agents.account",
                    ),
                ),
                (
                    "set_by",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="agents.member"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("account", "kind"), name="one_hold_a_kind")],
            },
        ),
        migrations.CreateModel(
            name="LogLine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "via",
                    models.CharField(
                        blank=True,
                        choices=[("button", "Their own button"), ("agent", "Their agent"), ("spot", "Spot")],
                        max_length=10,
                    ),
                ),
                (
                    "authority",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("safety", "which only reduces risk"),
                            ("button", "by hand"),
                            ("approval", "with approval"),
                            ("draft", "as a draft"),
                            ("lease", "within its run’s lease"),
                            ("mandate", "under its mandate"),
                            ("at_once", "under Apply at once"),
                        ],
                        max_length=10,
                    ),
                ),
                (
                    "event",
                    models.CharField(
                        choices=[
                            ("asked", "Asked"),
                            ("approved", "Approved"),
                            ("applied", "Applied"),
                            ("refused", "Refused"),
                            ("dismissed", "Dismissed"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                            ("failed", "Failed"),
                            ("unknown", "Outcome unknown"),
                            ("taken_back", "Taken back"),
                            ("run", "Runs"),
                            ("outreach", "Replies and standing rules"),
                            ("setting", "Settings and access"),
                        ],
                        max_length=20,
                    ),
                ),
                ("text", models.TextField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("position", models.BigIntegerField(null=True)),
                (
                    "account",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agents.account",
                    ),
                ),
                (
                    "change",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="log",
                        to="approvals.change",
                    ),
                ),
                (
                    "member",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.member",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agents.project",
                    ),
                ),
                (
                    "token",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="agents.token",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["account", "-id"], name="log_newest"),
                    models.Index(fields=["project", "-id"], name="log_project"),
                    models.Index(fields=["account", "position"], name="log_position"),
                    models.Index(
                        condition=models.Q(("position", None), _negated=True),
                        fields=["token", "position"],
                        name="log_token",
                    ),
                    models.Index(
                        condition=models.Q(("event__in", ["asked", "applied"]), _negated=True),
                        fields=["account", "event", "-id"],
                        name="log_event",
                    ),
                    models.Index(
                        condition=models.Q(("via", "agent"), _negated=True),
                        fields=["account", "via", "-id"],
                        name="log_via",
                    ),
                    django.contrib.postgres.indexes.BrinIndex(autosummarize=True, fields=["at"], name="log_time"),
                    django.contrib.postgres.indexes.GinIndex(
                        django.contrib.postgres.indexes.OpClass(
                            django.db.models.functions.text.Upper("text"), name="gin_trgm_ops"
                        ),
                        name="log_search",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Mandate",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "names",
                    django.contrib.postgres.fields.ArrayField(base_field=models.CharField(max_length=200), size=None),
                ),
                ("decisions_per_day", models.PositiveSmallIntegerField()),
                ("paid_per_day", models.PositiveIntegerField()),
                ("approved_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("ends_at", models.DateTimeField()),
                (
                    "state",
                    models.CharField(
                        choices=[("approved", "Approved"), ("ended", "Ended"), ("closed", "Closed")],
                        default="approved",
                        max_length=10,
                    ),
                ),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "ended_by",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="agents.member"
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="mandates", to="agents.project"
                    ),
                ),
                (
                    "request",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="approvals.change"
                    ),
                ),
                (
                    "token",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="mandates", to="agents.token"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("state", "closed"), _negated=True),
                        fields=("token", "project"),
                        name="one_mandate",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="PolicyVersion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("sections", models.JSONField(default=dict)),
                ("saved_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "account",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="policies",
                        to="agents.account",
                    ),
                ),
                (
                    "saved_by",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="agents.member"
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("account", "number"), name="one_policy_a_number")],
            },
        ),
        migrations.CreateModel(
            name="RequestKey",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=200)),
                (
                    "change",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="keys", to="approvals.change"
                    ),
                ),
                (
                    "member",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agents.member",
                    ),
                ),
                (
                    "token",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agents.token",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("member", "key", "token"), name="one_use_of_a_key", nulls_distinct=False
                    )
                ],
            },
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["project", "-created_at"], name="run_newest"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["account", "-created_at"], name="run_history"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(
                    ("state__in", ["awaiting_approval", "scheduled", "running", "needs_decision", "reconciling"])
                ),
                fields=["account", "token"],
                name="run_unfinished",
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="receipt",
            trigger=pgtrigger.compiler.Trigger(
                name="receipts_are_immutable",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update rows from % table', TG_TABLE_NAME;",
                    hash="9a4c17ee70b8158bb0438bed0442c4f0ca08cc95",
                    operation="UPDATE",
                    pgid="pgtrigger_receipts_are_immutable_da533",
                    table="approvals_receipt",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddConstraint(
            model_name="plan",
            constraint=models.UniqueConstraint(fields=("run", "version"), name="one_plan_a_version"),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="plan",
            trigger=pgtrigger.compiler.Trigger(
                name="plans_are_immutable",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update rows from % table', TG_TABLE_NAME;",
                    hash="759553579dd3547992d825dc3697f34445b624f1",
                    operation="UPDATE",
                    pgid="pgtrigger_plans_are_immutable_a6286",
                    table="approvals_plan",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddConstraint(
            model_name="observation",
            constraint=models.UniqueConstraint(fields=("run", "gauge", "value", "sample"), name="one_observation"),
        ),
        migrations.AddConstraint(
            model_name="handoff",
            constraint=models.UniqueConstraint(
                condition=models.Q(("answer", "")), fields=("run",), name="one_open_handoff"
            ),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(fields=["member", "digest"], name="change_repeats"),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(
                condition=models.Q(("run", None), _negated=True), fields=["run", "-asked_at"], name="change_steps"
            ),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(fields=["account", "-asked_at"], name="change_history"),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(
                condition=models.Q(("applied_at", None), _negated=True),
                fields=["project", "-applied_at"],
                name="change_applied",
            ),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(
                condition=models.Q(("status__in", ["waiting", "queued", "running"])),
                fields=["account", "member"],
                name="change_open",
            ),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(condition=models.Q(("status", "unknown")), fields=["account"], name="change_unknown"),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(
                condition=models.Q(("declined", []), _negated=True),
                fields=["account", "operation", "decided_at"],
                name="change_no",
            ),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(
                condition=models.Q(("status__in", ["applied", "taken_back"])),
                fields=["account", "operation"],
                name="change_done",
            ),
        ),
        migrations.AddIndex(
            model_name="change",
            index=django.contrib.postgres.indexes.GinIndex(
                models.F("preview__records"),
                condition=models.Q(("applied_at", None), _negated=True),
                name="change_records",
            ),
        ),
        migrations.AddConstraint(
            model_name="stopswitch",
            constraint=models.UniqueConstraint(fields=("account", "covers"), name="one_switch_each"),
        ),
    ]
