"""What is maximised. Each criterion has its error bound, and the equation of its derivatives."""
