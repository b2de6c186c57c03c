"""Readers of conf files and shell scripts. Nothing in them is ever run."""
