"""How transitions are stored. Every form gives the expected next value of each state and action."""
