"""Logs in Criteo's own layout."""
