"""Readers for the forms in which people keep Spark settings. `choose` picks the right one."""
