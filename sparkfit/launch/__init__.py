"""The one launcher: it finds Spark, starts daemons, submits a job, watches it and stops it.

A bundle carries it to machines that have no sparkfit, NVIDIA's image among them. So this package
and all that it imports use only the standard library of Python 3.7.
"""
