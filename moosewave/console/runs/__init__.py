"""A project’s runs, their meters and their scorecard."""
