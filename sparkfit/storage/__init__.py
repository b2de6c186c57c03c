"""Where files are, and reading them safely."""
