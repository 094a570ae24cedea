"""Import JAX and chex with the garbage collector paused, which saves a tenth of the time.

They make a great many objects and keep them all. The collector is left as it was found.
"""

import gc

# A program that has frozen its objects is left alone. Python 3.12 freezes a few hundred itself.
if gc.isenabled() and gc.get_freeze_count() < 1000:
    gc.disable()
    try:
        # JAX goes first: left to chex to import, it makes a command a sixth slower.
        import jax  # noqa: F401, I001
        import chex  # noqa: F401
    finally:
        # This moves the new objects to the oldest generation without a pass over them.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
