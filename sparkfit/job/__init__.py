"""The built-in preprocessing job and its output formats."""
