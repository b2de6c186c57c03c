"""What runs the job's tasks."""
