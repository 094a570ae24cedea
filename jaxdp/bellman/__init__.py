"""The Bellman backup: its operator, the choice of an action, and the attitude to risk."""
