"""The user's own Spark SQL or DataFrame job."""
