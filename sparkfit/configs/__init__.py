"""Readers for the forms in which people keep Spark settings. `forms` picks the right one."""
