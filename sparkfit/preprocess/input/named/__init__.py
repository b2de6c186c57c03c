"""Logs whose columns a profile names."""
