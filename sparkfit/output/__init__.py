"""The finished data set."""
