"""What a stored model's graph reveals, found by sequential algorithms on a CPU."""
