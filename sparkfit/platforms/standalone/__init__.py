"""Spark's own master and workers."""
