"""An event log, as the record of a run."""
