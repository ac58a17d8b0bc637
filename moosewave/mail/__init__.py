"""Mailboxes, the checks that every email passes, and the record of what was sent."""
