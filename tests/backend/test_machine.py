import os
from unittest.mock import Mock

import jax
import pytest

from jaxdp.backend import cgroups, machine
from jaxdp.backend.limits import check_memory
from jaxdp.batch import engine

V1_UNLIMITED = 9223372036854771712

#: The process's groups, files under /sys/fs/cgroup, the bytes and the cores.
MACHINES = {
    "slurm v2": (
        "0::/slurm/job_7/step_0",
        {
            "slurm/memory.max": 9000,
            "slurm/job_7/memory.max": 2000,
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_8/memory.max": 1,
            "slurm/cpu.max": "250000 100000",
            "slurm/job_7/cpu.max": "800000 100000",
            "slurm/job_7/step_0/cpu.max": "max 100000",
        },
        2000,
        3,
    ),
    "slurm v1": (
        "5:cpuset:/other\n4:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm\n0::/user.slice",
        {
            "memory/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/slurm/job_7/memory.limit_in_bytes": 3000,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/other/memory.limit_in_bytes": 1,
            "cpu,cpuacct/slurm/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/slurm/cpu.cfs_period_us": 100000,
        },
        3000,
        64,
    ),
    "docker v1": (
        "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc",
        {
            "memory/memory.limit_in_bytes": 4000,
            "cpu,cpuacct/cpu.cfs_quota_us": 100000,
            "cpu,cpuacct/cpu.cfs_period_us": 50000,
        },
        4000,
        2,
    ),
    "docker v2": ("0::/", {"memory.max": 5000, "cpu.max": "20000 100000"}, 5000, 1),
    "odd names, and a quota above the affinity": (
        "0::/a:b c",
        {"a:b c/memory.max": 6000, "cpu.max": "9900000 100000"},
        6000,
        64,
    ),
    "outside the namespace": ("0::/../other", {"memory.max": 1}, None, 64),
    "garbage": ("?\n0::/", {"memory.max": "", "cpu.max": "1 0"}, None, 64),
    "not linux": (None, {}, None, 64),
}


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    """Puts the process on one of the machines, with 64 cores."""

    def on(name):
        groups, files, *_ = MACHINES[name]
        tree = {f"sys/fs/cgroup/{path}": text for path, text in files.items()}
        if groups:
            tree |= {"proc/self/cgroup": groups}
        for path, text in tree.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(f"{text}\n")

    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    machine.host_memory.cache_clear()
    yield on
    machine.host_memory.cache_clear()


@pytest.mark.parametrize("name", MACHINES)
def test_limits_are_the_least_over_the_own_group_and_its_ancestors(pretend, name):
    pretend(name)
    assert (cgroups.memory_limit(), machine.core_count()) == MACHINES[name][2:]


def test_a_job_beyond_the_groups_memory_is_refused(pretend):
    pretend("slurm v2")
    with pytest.raises(ValueError, match=r"0\.2 GB of memory, and 0\.0 GB is available"):
        check_memory(2e8, "a model", "shrink it", on_host=True)


def test_a_sweeps_threads_follow_the_quota(pretend, monkeypatch):
    pretend("slurm v2")
    monkeypatch.setattr(engine, "_working_bytes", lambda job: 1)
    with jax.default_device(jax.devices("cpu")[0]):
        assert len(engine.Engine(Mock(), {0: Mock(may_start_warm=False)}).devices) == 3


@pytest.mark.parametrize(
    ("name", "given", "added"),
    [
        ("docker v1", {}, {"PJRT_NPROC": "2", "OPENBLAS_NUM_THREADS": "2"}),
        ("docker v1", {"PJRT_NPROC": "5", "OMP_NUM_THREADS": "5"}, {}),
        ("slurm v1", {}, {}),
    ],
)
def test_thread_pools_follow_a_quota_unless_the_user_chose(pretend, name, given, added):
    pretend(name)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(os, "environ", environment := dict(given))
        machine.fit_thread_pools_to_quota()
    assert environment == given | added
