"""The back end whose work is Spark SQL, which RAPIDS runs on GPUs."""
