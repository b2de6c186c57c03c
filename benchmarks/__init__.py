"""Measured runs: see docs/performance.md and docs/model.md."""
