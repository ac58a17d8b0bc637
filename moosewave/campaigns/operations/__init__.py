"""Mail to many, once or on a trigger such as joining. Draft, render, preflight, then plan_propose sends it."""
