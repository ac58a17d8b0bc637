import uuid

import django.contrib.postgres.fields
import django.db.models.deletion
import django.utils.timezone
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("agents", "0001_initial"),
        ("approvals", "0001_initial"),
        ("contacts", "0001_initial"),
        ("mail", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Campaign",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=200)),
                ("is_automation", models.BooleanField(default=False, editable=False)),
                ("latest_number", models.PositiveIntegerField(default=0)),
                ("archived_at", models.DateTimeField(null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("edited_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="campaigns",
                        to="agents.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Send",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="send",
                        serialize=False,
                        to="approvals.run",
                    ),
                ),
                (
                    "purpose",
                    models.CharField(
                        choices=[
                            ("marketing", "Marketing"),
                            ("outreach", "Outreach"),
                            ("personal", "Personal"),
                            ("transactional", "Transactional"),
                        ],
                        default="marketing",
                        max_length=15,
                    ),
                ),
                ("baseline", models.JSONField()),
                ("set_aside", models.CharField(blank=True, max_length=64)),
                ("shown", models.JSONField(default=dict)),
                ("resolved_at", models.DateTimeField(null=True)),
                ("queued_at", models.DateTimeField(null=True)),
                ("left_out", models.PositiveIntegerField(default=0)),
                ("warned_at", models.DateTimeField(null=True)),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("wakings", models.PositiveIntegerField(default=0)),
                ("not_before", models.DateTimeField(null=True)),
                ("setbacks", models.PositiveSmallIntegerField(default=0)),
                ("final_counts", models.JSONField(null=True)),
                ("final_days", models.JSONField(null=True)),
                (
                    "mailbox",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="+",
                        to="mail.mailbox",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Recipient",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("email", models.TextField()),
                ("recipient_class", models.CharField(max_length=15)),
                ("merge", models.JSONField()),
                ("is_held_out", models.BooleanField()),
                (
                    "contact",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="contacts.contact"
                    ),
                ),
                (
                    "send",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="recipients", to="campaigns.send"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Slice",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("lane", models.PositiveSmallIntegerField()),
                (
                    "delivery_ids",
                    django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField(), size=None),
                ),
                ("amounts", models.JSONField()),
                (
                    "send",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="slices",
                        to="campaigns.send",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Version",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("stored", models.JSONField()),
                ("author", models.CharField(max_length=100)),
                (
                    "via",
                    models.CharField(
                        choices=[("button", "Their own button"), ("agent", "Their agent"), ("spot", "Spot")],
                        max_length=10,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                (
                    "campaign",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="versions",
                        to="campaigns.campaign",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="send",
            name="version",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="sends", to="campaigns.version"
            ),
        ),
        migrations.CreateModel(
            name="AppEvent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("reference", models.TextField()),
                ("event", models.CharField(max_length=40)),
                ("email", models.TextField()),
                ("data", models.JSONField()),
                ("received_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="app_events",
                        to="agents.project",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("project", "reference"), name="one_event_for_a_reference")
                ],
            },
        ),
        migrations.AddIndex(
            model_name="campaign",
            index=models.Index(fields=["project", "-edited_at", "-id"], name="campaign_latest"),
        ),
        migrations.AddConstraint(
            model_name="slice",
            constraint=models.UniqueConstraint(fields=("send", "lane"), name="one_slice_a_lane"),
        ),
        migrations.AddConstraint(
            model_name="version",
            constraint=models.UniqueConstraint(fields=("campaign", "number"), name="one_version_for_a_number"),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="version",
            trigger=pgtrigger.compiler.Trigger(
                name="versions_never_change",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    condition='WHEN (OLD."campaign_id" IS DISTINCT FROM (NEW."campaign_id") OR OLD."number" IS DISTINCT FROM (NEW."number") OR OLD."stored" IS DISTINCT FROM (NEW."stored"))',
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update rows from % table', TG_TABLE_NAME;",
                    hash="7f8e48c2c97783d38978ee847f2539e6c9471f02",
                    operation="UPDATE",
                    pgid="pgtrigger_versions_never_change_96bd5",
                    table="campaigns_version",
                    when="BEFORE",
                ),
            ),
        ),
    ]
