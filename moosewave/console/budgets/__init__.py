"""Settings › Budgets."""
