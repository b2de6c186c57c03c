"""Where files are, on a disk or in an object store, and reading and writing them safely."""
