"""Import JAX with the garbage collector paused, which saves a tenth of the time.

It makes a great many objects and keeps them all. The collector is left as it was found.
"""

import gc

# A program that has frozen its objects is left alone.
if gc.isenabled() and not gc.get_freeze_count():
    gc.disable()
    try:
        import jax  # noqa: F401
    finally:
        # This moves the new objects to the oldest generation without a pass over them.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
