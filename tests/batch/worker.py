"""A sweep in a process of its own: `worker.py STORE PORT INDEX`."""

import sys

import jax
import numpy as np

import jaxdp
from jaxdp.problems import car_rental


def run(**options):
    return jaxdp.sweep(
        car_rental,
        grid={"move_cost": np.linspace(0, 4, 40), "price": np.linspace(5, 9, 8)},
        fixed={"max_cars": 4, "max_move": 2},
        solve=lambda mdp: jaxdp.solve(mdp, jaxdp.ValueIteration()),
        **options,
    )


def run_cached(store, cache):
    jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    run(store=store)


if __name__ == "__main__":
    store, port, index = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        num_processes=2,
        process_id=int(index),
        cluster_detection_method="deactivate",
        coordinator_bind_address=f"127.0.0.1:{port}",
    )
    run(store=store)
