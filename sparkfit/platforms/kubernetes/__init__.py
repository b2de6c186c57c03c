"""Kubernetes, where the driver and the executors run in the bundle's image."""
