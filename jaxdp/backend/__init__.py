"""What depends on the machine, the device or JAX's inner workings."""
