"""A plan rendered as scripts, conf files and an image."""
