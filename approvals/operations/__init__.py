"""Leave to work alone (a mandate, or a run with its plan), your own cards, and the account’s settings."""
