"""The dry run: findings about a config, and about the live cluster that would run it."""
