"""What runs the job's tasks: Spark, or a pool of processes on this machine."""
