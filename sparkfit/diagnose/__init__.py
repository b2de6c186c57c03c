"""Findings about a run that is over."""
