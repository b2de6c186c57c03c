"""A program that is run by its folder's path, which Python can do inside a zip too."""
