"""The live check, which submits a small probe job to a real cluster."""
