"""Slurm, in whose allocation the job starts a standalone cluster."""
