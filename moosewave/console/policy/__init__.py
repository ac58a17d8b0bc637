"""Settings › Policy."""
