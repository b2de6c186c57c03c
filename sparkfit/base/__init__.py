"""Errors, findings and units, which every other package uses."""
