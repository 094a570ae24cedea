"""The public calls that solve a model, and their results."""
