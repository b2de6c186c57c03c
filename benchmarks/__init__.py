"""Measured runs. RESULTS.md has their method and their figures."""
