"""One email to one person, what was sent, mailboxes, and the rules for wording."""
