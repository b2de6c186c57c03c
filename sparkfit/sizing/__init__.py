"""The footprint model and the search for settings that fit it.

This is arithmetic only. It learns about jobs and cluster managers from their records.
"""
