"""Spark and RAPIDS settings that fit your machine, for Criteo preprocessing."""

__version__ = "0.1.0"
