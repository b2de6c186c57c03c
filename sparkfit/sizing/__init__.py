"""Arithmetic only: no I/O and no Spark."""
