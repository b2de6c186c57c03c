"""A plan, and the file that stores it."""
