"""From an event log to better settings: what was measured, what it shows, and a new plan."""
