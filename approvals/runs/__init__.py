"""Runs: a goal, an immutable plan and a lease, and the rules that stop them. Each kind of work is a workflow."""
