import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
import django.db.models.functions.datetime
import django.utils.timezone
import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models

import moosewave.contacts.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("agents", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="FormerAddress",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("email", models.TextField()),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agents.project",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "former addresses",
            },
        ),
        migrations.CreateModel(
            name="Import",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("app", models.CharField(default="contacts", max_length=20)),
                ("filename", models.CharField(max_length=255)),
                (
                    "tags",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("basis", models.TextField(default="")),
                ("date_order", models.CharField(default="", max_length=12)),
                ("currency", models.CharField(default="", max_length=3)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("reading", "Reading"),
                            ("previewed", "Ready to import"),
                            ("importing", "Importing"),
                            ("done", "Imported"),
                            ("failed", "Stopped"),
                        ],
                        default="reading",
                        max_length=10,
                    ),
                ),
                ("rows_read", models.PositiveIntegerField(default=0)),
                ("rows_merged", models.PositiveIntegerField(default=0)),
                ("report", models.JSONField(default=dict)),
                ("code", models.CharField(default="", max_length=40)),
                ("message", models.TextField(default="")),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("touched_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "member",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="agents.member"
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="imports", to="agents.project"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ImportPiece",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("data", models.BinaryField()),
                (
                    "upload",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="pieces", to="contacts.import"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="PastConsent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("email", models.TextField()),
                ("source", models.TextField()),
                ("given_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField()),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="agents.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Suppression",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.BinaryField(unique=True)),
                ("email", models.TextField()),
                (
                    "reason",
                    models.CharField(
                        choices=[
                            ("do_not_contact", "Do not contact"),
                            ("bounced", "Bounced"),
                            ("unsubscribed", "Unsubscribed"),
                            ("complained", "Reported spam"),
                        ],
                        max_length=20,
                    ),
                ),
                ("note", models.TextField(db_default="", default="")),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "account",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="suppressions",
                        to="agents.account",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="agents.project"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("consent", "Consent"),
                            ("tag", "Tag"),
                            ("field", "Field"),
                            ("day", "Day"),
                            ("checksum", "Checksum"),
                        ]
                    ),
                ),
                ("name", models.TextField()),
                ("contacts", models.BigIntegerField()),
                (
                    "project",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="agents.project",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "tallies",
            },
        ),
        migrations.CreateModel(
            name="Contact",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("email", models.TextField()),
                ("first_name", models.TextField(db_default="", default="")),
                ("last_name", models.TextField(db_default="", default="")),
                ("fields", models.JSONField(default=dict)),
                (
                    "tags",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                (
                    "consent",
                    models.CharField(
                        choices=[("none", "No consent recorded"), ("given", "Consent given"), ("declined", "Said no")],
                        default="none",
                        max_length=10,
                    ),
                ),
                ("consent_source", models.TextField(db_default="", default="")),
                ("consent_at", models.DateTimeField(null=True)),
                ("is_internal", models.BooleanField(db_default=False, default=False)),
                ("is_sensitive", models.BooleanField(db_default=False, default=False)),
                (
                    "origin",
                    models.CharField(
                        choices=[("import", "An import"), ("person", "A person"), ("agent", "An agent")],
                        default="person",
                        max_length=10,
                    ),
                ),
                ("agent_changed_at", models.DateTimeField(editable=False, null=True)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="contacts",
                        to="agents.project",
                    ),
                ),
            ],
            options={
                "indexes": [
                    django.contrib.postgres.indexes.GinIndex(fields=["tags"], name="contact_tags"),
                    django.contrib.postgres.indexes.GinIndex(moosewave.contacts.models.Words(), name="contact_words"),
                    django.contrib.postgres.indexes.BrinIndex(
                        autosummarize=True, fields=["created_at"], name="contact_joined"
                    ),
                    models.Index(
                        condition=models.Q(("consent", "given"), _negated=True),
                        fields=["project", "consent", "email"],
                        name="contact_not_given",
                    ),
                    models.Index(
                        condition=models.Q(("is_internal", True), ("is_sensitive", True), _connector="OR"),
                        fields=["project", "email"],
                        name="contact_classed",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("project", "email"), include=("consent",), name="one_contact_for_an_address"
                    )
                ],
            },
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="contact",
            trigger=pgtrigger.compiler.Trigger(
                name="keep_past_consent",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    condition="WHEN (OLD.consent = 'given' AND (NEW.consent <> 'given' OR NEW.email <> OLD.email))",
                    func="\n                    INSERT INTO contacts_pastconsent (project_id, email, source, given_at, ended_at)\n                    VALUES (OLD.project_id, OLD.email, OLD.consent_source, OLD.consent_at, clock_timestamp());\n                    RETURN NULL;\n                ",
                    hash="0d19c7a49de3fbc76176aedcaefe4f5b7d89bcda",
                    operation='UPDATE OF "consent", "email"',
                    pgid="pgtrigger_keep_past_consent_40b08",
                    table="contacts_contact",
                    when="AFTER",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="contact",
            trigger=pgtrigger.compiler.Trigger(
                name="tally_insert",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="\n    WITH moved AS (SELECT project_id, kind, name, sum(contacts) AS contacts FROM (SELECT project_id, 'consent' AS kind, consent::text AS name, 1 * 1 AS contacts FROM came UNION ALL SELECT project_id, 'tag' AS kind, unnest(tags) AS name, 1 * 1 AS contacts FROM came UNION ALL SELECT project_id, 'field' AS kind, jsonb_object_keys(fields) AS name, 1 * 1 AS contacts FROM came UNION ALL SELECT project_id, 'day' AS kind, to_char(created_at AT TIME ZONE 'UTC', 'YYYY-MM-DD') AS name, 1 * 1 AS contacts FROM came UNION ALL SELECT project_id, 'checksum' AS kind, ''::text AS name, 1 * hashtext(email || ' ' || consent)::bigint AS contacts FROM came) AS each\n        GROUP BY project_id, kind, name HAVING sum(contacts) <> 0), folded AS (\n        DELETE FROM contacts_tally WHERE id = ANY(ARRAY(\n            SELECT free.id FROM moved, LATERAL (\n                SELECT id FROM contacts_tally AS tally\n                WHERE (tally.project_id, tally.kind, tally.name) = (moved.project_id, moved.kind, moved.name)\n                FOR UPDATE SKIP LOCKED\n            ) AS free\n        )) RETURNING project_id, kind, name, contacts\n    )\n    INSERT INTO contacts_tally (project_id, kind, name, contacts)\n    SELECT project_id, kind, name, sum(contacts) FROM (TABLE moved UNION ALL TABLE folded) AS together\n    GROUP BY project_id, kind, name HAVING sum(contacts) <> 0;\n    RETURN NULL;\n",
                    hash="4f9b7d9a77ce7b0e1ebf10cef2bf4774b028075d",
                    level="STATEMENT",
                    operation="INSERT",
                    pgid="pgtrigger_tally_insert_249a1",
                    referencing="REFERENCING NEW TABLE AS came ",
                    table="contacts_contact",
                    when="AFTER",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="contact",
            trigger=pgtrigger.compiler.Trigger(
                name="tally_update",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="\n    WITH moved AS (SELECT project_id, kind, name, sum(contacts) AS contacts FROM (SELECT project_id, 'consent' AS kind, consent::text AS name, -1 * 1 AS contacts FROM went UNION ALL SELECT project_id, 'tag' AS kind, unnest(tags) AS name, -1 * 1 AS contacts FROM went UNION ALL SELECT project_id, 'field' AS kind, jsonb_object_keys(fields) AS name, -1 * 1 AS contacts FROM went UNION ALL SELECT project_id, 'day' AS kind, to_char(created_at AT TIME ZONE 'UTC', 'YYYY-MM-DD') AS name, -1 * 1 AS contacts FROM went UNION ALL SELECT project_id, 'checksum' AS kind, ''::text AS name, -1 * hashtext(email || ' ' || consent)::bigint AS contacts FROM went UNION ALL SELECT project_id, 'consent' AS kind, consent::text AS name, 1 * 1 AS contacts FROM came UNION ALL SELECT project_id, 'tag' AS kind, unnest(tags) AS name, 1 * 1 AS contacts FROM came UNION ALL SELECT project_id, 'field' AS kind, jsonb_object_keys(fields) AS name, 1 * 1 AS contacts FROM came UNION ALL SELECT project_id, 'day' AS kind, to_char(created_at AT TIME ZONE 'UTC', 'YYYY-MM-DD') AS name, 1 * 1 AS contacts FROM came UNION ALL SELECT project_id, 'checksum' AS kind, ''::text AS name, 1 * hashtext(email || ' ' || consent)::bigint AS contacts FROM came) AS each\n        GROUP BY project_id, kind, name HAVING sum(contacts) <> 0), folded AS (\n        DELETE FROM contacts_tally WHERE id = ANY(ARRAY(\n            SELECT free.id FROM moved, LATERAL (\n                SELECT id FROM contacts_tally AS tally\n                WHERE (tally.project_id, tally.kind, tally.name) = (moved.project_id, moved.kind, moved.name)\n                FOR UPDATE SKIP LOCKED\n            ) AS free\n        )) RETURNING project_id, kind, name, contacts\n    )\n    INSERT INTO contacts_tally (project_id, kind, name, contacts)\n    SELECT project_id, kind, name, sum(contacts) FROM (TABLE moved UNION ALL TABLE folded) AS together\n    GROUP BY project_id, kind, name HAVING sum(contacts) <> 0;\n    RETURN NULL;\n",
                    hash="938ec2485eda283651ff8903158d09f8682d0516",
                    level="STATEMENT",
                    operation="UPDATE",
                    pgid="pgtrigger_tally_update_37549",
                    referencing="REFERENCING OLD TABLE AS went  NEW TABLE AS came ",
                    table="contacts_contact",
                    when="AFTER",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="contact",
            trigger=pgtrigger.compiler.Trigger(
                name="tally_delete",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="\n    WITH moved AS (SELECT project_id, kind, name, sum(contacts) AS contacts FROM (SELECT project_id, 'consent' AS kind, consent::text AS name, -1 * 1 AS contacts FROM went UNION ALL SELECT project_id, 'tag' AS kind, unnest(tags) AS name, -1 * 1 AS contacts FROM went UNION ALL SELECT project_id, 'field' AS kind, jsonb_object_keys(fields) AS name, -1 * 1 AS contacts FROM went UNION ALL SELECT project_id, 'day' AS kind, to_char(created_at AT TIME ZONE 'UTC', 'YYYY-MM-DD') AS name, -1 * 1 AS contacts FROM went UNION ALL SELECT project_id, 'checksum' AS kind, ''::text AS name, -1 * hashtext(email || ' ' || consent)::bigint AS contacts FROM went) AS each\n        GROUP BY project_id, kind, name HAVING sum(contacts) <> 0), folded AS (\n        DELETE FROM contacts_tally WHERE id = ANY(ARRAY(\n            SELECT free.id FROM moved, LATERAL (\n                SELECT id FROM contacts_tally AS tally\n                WHERE (tally.project_id, tally.kind, tally.name) = (moved.project_id, moved.kind, moved.name)\n                FOR UPDATE SKIP LOCKED\n            ) AS free\n        )) RETURNING project_id, kind, name, contacts\n    )\n    INSERT INTO contacts_tally (project_id, kind, name, contacts)\n    SELECT project_id, kind, name, sum(contacts) FROM (TABLE moved UNION ALL TABLE folded) AS together\n    GROUP BY project_id, kind, name HAVING sum(contacts) <> 0;\n    RETURN NULL;\n",
                    hash="fa154885adf1bc42c9070653bd97092bd0bff6af",
                    level="STATEMENT",
                    operation="DELETE",
                    pgid="pgtrigger_tally_delete_4def1",
                    referencing="REFERENCING OLD TABLE AS went ",
                    table="contacts_contact",
                    when="AFTER",
                ),
            ),
        ),
        migrations.AddConstraint(
            model_name="formeraddress",
            constraint=models.UniqueConstraint(fields=("project", "email"), name="one_former_address"),
        ),
        migrations.AddIndex(
            model_name="pastconsent",
            index=models.Index(fields=["project", "email"], name="past_consent_address"),
        ),
        migrations.AddIndex(
            model_name="suppression",
            index=models.Index(fields=["account", "email"], name="suppression_address"),
        ),
        migrations.AddIndex(
            model_name="tally",
            index=models.Index(fields=["project", "kind", "name"], name="tally_name"),
        ),
    ]
