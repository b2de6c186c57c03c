"""Spark's and RAPIDS' own rules, which hold for any job."""
