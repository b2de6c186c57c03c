"""What the data is: a profile, or files inspected."""
