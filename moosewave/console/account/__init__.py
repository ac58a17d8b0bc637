"""Settings › Account, Projects and Profile."""
