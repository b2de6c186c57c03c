"""The built-in job, which turns click logs into training data. It knows no plan."""
