"""Findings about a config, a live cluster or a log."""
