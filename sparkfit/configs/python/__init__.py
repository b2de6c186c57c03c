"""Reads Python programs and notebooks without running them."""
