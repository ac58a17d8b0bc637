import django.contrib.postgres.fields
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("agents", "0001_initial"),
        ("approvals", "0001_initial"),
        ("mail", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Inbox",
            fields=[
                (
                    "mailbox",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="inbox",
                        serialize=False,
                        to="mail.mailbox",
                    ),
                ),
                ("uid_validity", models.BigIntegerField(default=0)),
                ("last_uid", models.BigIntegerField(default=0)),
                ("tried_at", models.DateTimeField(null=True)),
                ("read_at", models.DateTimeField(null=True)),
                ("fault", models.TextField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            name="Page",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("url", models.TextField()),
                ("title", models.TextField(blank=True)),
                ("found_for", models.TextField(blank=True)),
                ("score", models.PositiveSmallIntegerField(null=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("deck", "In the deck"),
                            ("parked", "Parked"),
                            ("kept", "Kept"),
                            ("promoted", "Promoted"),
                        ],
                        default="deck",
                        max_length=10,
                    ),
                ),
                ("angle", models.TextField(blank=True)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="pages",
                        to="agents.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Piece",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[("outline", "Outline"), ("page_draft", "Page draft"), ("post", "Post")], max_length=10
                    ),
                ),
                ("title", models.TextField()),
                ("body", models.TextField()),
                ("used_at", models.DateTimeField(null=True)),
                (
                    "page",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT, related_name="pieces", to="outreach.page"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Pitch",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("email", models.TextField()),
                ("name", models.TextField(blank=True)),
                ("source", models.TextField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("draft", "Draft"),
                            ("live", "Live"),
                            ("paused", "Paused"),
                            ("won", "Won"),
                            ("closed", "Closed"),
                        ],
                        default="draft",
                        max_length=10,
                    ),
                ),
                ("hold", models.TextField(blank=True)),
                ("pitched_at", models.DateTimeField(null=True)),
                ("replied_at", models.DateTimeField(null=True)),
                ("won_at", models.DateTimeField(null=True)),
                ("active_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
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
                    "mailbox",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="+",
                        to="mail.mailbox",
                    ),
                ),
                (
                    "page",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="pitches",
                        to="outreach.page",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="pitches",
                        to="agents.project",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Message",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("pitch", "Pitch"),
                            ("nudge", "Nudge"),
                            ("reply", "Reply"),
                            ("elsewhere", "Contact made elsewhere"),
                            ("theirs", "Their reply"),
                            ("automatic", "Automatic reply"),
                            ("bounce", "Bounce"),
                        ],
                        max_length=10,
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("draft", "Draft"),
                            ("sent", "Sent"),
                            ("cancelled", "Cancelled"),
                            ("received", "Received"),
                        ],
                        default="draft",
                        max_length=10,
                    ),
                ),
                ("subject", models.TextField(blank=True)),
                ("body", models.TextField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("under_mandate", models.BooleanField(default=False)),
                ("offer", models.PositiveIntegerField(default=0)),
                ("wait_days", models.PositiveSmallIntegerField(default=0)),
                ("due_at", models.DateTimeField(editable=False, null=True)),
                ("asked_at", models.DateTimeField(editable=False, null=True)),
                ("sender", models.TextField(blank=True)),
                ("message_id", models.TextField(blank=True)),
                ("html", models.TextField(blank=True)),
                (
                    "triage",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("interested", "Interested"),
                            ("wants_payment", "Wants payment"),
                            ("not_now", "Not now"),
                            ("declined", "Declined"),
                        ],
                        max_length=15,
                    ),
                ),
                ("deliveries", models.ManyToManyField(related_name="outreach_messages", to="mail.delivery")),
                (
                    "written_in",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="approvals.change",
                    ),
                ),
                (
                    "pitch",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT, related_name="messages", to="outreach.pitch"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Placement",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("url", models.TextField()),
                ("recorded_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("live_at", models.DateTimeField(null=True)),
                (
                    "page",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="placements",
                        to="outreach.page",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Recommendation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("text", models.TextField()),
                ("is_open", models.BooleanField(default=True)),
                (
                    "page",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT, related_name="recommendations", to="outreach.page"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Setup",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("angle", models.TextField(blank=True)),
                (
                    "focus",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("promote_from", models.PositiveSmallIntegerField(null=True)),
                ("automatic_adds", models.BooleanField(default=False)),
                ("research_pace", models.PositiveSmallIntegerField(default=5)),
                ("offer_limit", models.PositiveIntegerField(default=0)),
                (
                    "project",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="agents.project"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Term",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(choices=[("keyword", "Keyword"), ("prompt", "Prompt")], max_length=10)),
                ("text", models.TextField()),
                (
                    "state",
                    models.CharField(
                        choices=[("suggested", "Suggested"), ("tracked", "Tracked"), ("dropped", "Not tracked")],
                        default="dropped",
                        max_length=10,
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="terms",
                        to="agents.project",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="page",
            index=models.Index(fields=["project", "status", "-score"], name="page_status"),
        ),
        migrations.AddConstraint(
            model_name="page",
            constraint=models.UniqueConstraint(fields=("project", "url"), name="one_page_for_a_url"),
        ),
        migrations.AddIndex(
            model_name="pitch",
            index=models.Index(fields=["project", "-active_at", "-id"], name="pitch_activity"),
        ),
        migrations.AddIndex(
            model_name="pitch",
            index=models.Index(fields=["email"], name="pitch_address"),
        ),
        migrations.AddConstraint(
            model_name="pitch",
            constraint=models.UniqueConstraint(fields=("page", "email"), name="one_pitch_for_a_page_and_person"),
        ),
        migrations.AddConstraint(
            model_name="pitch",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state__in", ["live", "paused"])),
                fields=("account", "email"),
                name="one_live_pitch",
            ),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("asked_at", None), ("kind", "nudge"), ("state", "draft")),
                fields=["due_at"],
                name="nudge_due",
            ),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state", "draft")), fields=("pitch", "kind"), name="one_draft_of_a_kind"
            ),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(
                condition=models.Q(("message_id", ""), _negated=True), fields=("pitch", "message_id"), name="filed_once"
            ),
        ),
        migrations.AddConstraint(
            model_name="placement",
            constraint=models.UniqueConstraint(fields=("page", "url"), name="one_placement_for_a_url"),
        ),
        migrations.AddConstraint(
            model_name="term",
            constraint=models.UniqueConstraint(fields=("project", "text"), name="one_term_for_a_text"),
        ),
    ]
