"""One JVM on one machine, in which the driver runs the tasks."""
