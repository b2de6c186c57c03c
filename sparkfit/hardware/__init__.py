"""What a machine or cluster offers: detected, or read from a profile."""
