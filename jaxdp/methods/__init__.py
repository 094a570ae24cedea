"""Value iteration, policy iteration and their kin, and the one loop that runs them."""
