"""From options to a plan, and the pre-flight that `generate`, `dry-run` and `run` share."""
