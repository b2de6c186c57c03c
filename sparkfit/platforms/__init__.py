"""The places where a job runs, one package for each."""
