"""Spark processes: start, submit, probe, stop."""
