import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
import tarfile
from fractions import Fraction

import numpy as np
import pytest
from umbi import umb
from umbi.binary import BOOL1, SizedType
from umbi.datatypes import NumericPrimitiveType
from umbi.umb.index import AnnotationDescription, TransitionSystem, UmbIndex

import jaxdp
from jaxdp.backend import limits
from jaxdp.io import read_umb, to_scipy, write_umb
from tests import forms, oracles

DOUBLE = SizedType(NumericPrimitiveType.DOUBLE, 64)
# State 1 has no choice, and the first choice lists a target twice.
CHANCES = [Fraction(1, 3), Fraction(1, 2), Fraction(1, 6), Fraction(1), Fraction(1), Fraction(1)]
MATRIX = [
    [0, 0.5, 0.5, 0],
    [0, 0, 0, 1],
    [0] * 4,
    [0] * 4,
    [0, 1, 0, 0],
    [0] * 4,
    [1, 0, 0, 0],
    [0] * 4,
]
COST = {"states": [1, 50, 2, 3], "choices": [10, 20, 30, -40], "branches": [3, 4, 6, 0, 1, 0]}
COSTS = [[15, 21], [0, 0], [33, -np.inf], [-37, -np.inf]]
TIME = {"choices": [1, 2, 3, 4]}
CHOICES, BRANCHES = "state-to-choices.bin", "choice-to-branches.bin"
TARGETS, PROBABILITIES = "branch-to-target.bin", "branch-to-probability.bin"
PAID = "annotations/rewards/r0/choices/values.bin"


def written_by_umbi(path, kind=DOUBLE, **structures):
    number = float if kind == DOUBLE else Fraction
    system = TransitionSystem(
        num_players=1,
        num_states=4,
        num_initial_states=1,
        num_choices=4,
        num_branches=6,
        branch_probability_type=kind,
    )
    about = {"aps": {"goal": AnnotationDescription(applies_to=["states"], type=BOOL1)}}
    values = {"aps": {"goal": {"states": [False, True, False, True]}}}
    for place, (name, parts) in enumerate(structures.items()):
        description = AnnotationDescription(alias=name, applies_to=list(parts), type=kind)
        about.setdefault("rewards", {})[f"r{place}"] = description
        numbers = {entity: list(map(number, part)) for entity, part in parts.items()}
        values.setdefault("rewards", {})[f"r{place}"] = numbers
    model = umb.ExplicitUmb(
        UmbIndex(1, 0, transition_system=system, annotations=about),
        state_is_initial=[False, False, True, False],
        state_to_choices=[0, 2, 2, 3, 4],
        choice_to_branches=[0, 3, 4, 5, 6],
        branch_to_target=[1, 2, 1, 3, 1, 0],
        branch_to_probability=list(map(number, CHANCES)),
        annotations=values,
    )
    umb.write(model, path)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.umb"


@pytest.fixture
def members(path):
    """Those of a good file, with the index parsed."""
    with tarfile.open(written_by_umbi(path, cost=COST)) as archive:
        found = {member.name: archive.extractfile(member).read() for member in archive}
    return found | {"index.json": json.loads(found["index.json"])}


def packed(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, contents in members.items():
            contents = json.dumps(contents).encode() if isinstance(contents, dict) else contents
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return buffer.getvalue()


def integers(*values):
    return np.array(values, "<u8").tobytes()


def doubles(*values):
    return np.array(values, "<f8").tobytes()


def assert_read(path):
    mdp, labels = read_umb(path)
    np.testing.assert_allclose(to_scipy(mdp).toarray(), MATRIX, atol=1e-15)
    np.testing.assert_allclose(mdp.rewards, COSTS, rtol=1e-15)
    assert (mdp.discount, mdp.terminal.tolist(), mdp.metrics) == (1, [0, 1, 0, 0], {})
    assert all(type(mask) is np.ndarray and mask.dtype == bool for mask in labels.values())
    assert {name: mask.tolist() for name, mask in labels.items()} == {
        "init": [0, 0, 1, 0],
        "goal": [0, 1, 0, 1],
    }
    return mdp


def assert_refused(path, contents, cause):
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=cause) as error:
        read_umb(path)
    assert str(error.value).startswith(f"{path}: ")
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("bits", [None, 128, 256])
def test_a_file_that_umbi_wrote(path, bits):
    kind = SizedType(NumericPrimitiveType.RATIONAL, bits) if bits else DOUBLE
    mdp = assert_read(written_by_umbi(path, kind, cost=COST))
    again = jaxdp.MDP(mdp.transitions, mdp.rewards, 1.0, terminal=mdp.terminal)
    np.testing.assert_allclose(to_scipy(again).toarray(), MATRIX, atol=1e-15)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress, bz2.compress])
def test_any_compression_and_any_order(path, members, compress):
    del members["index.json"]["transition-system"]["branch-probability-type"]["size"]
    members["valuations/states/valuations.bin"] = bytes(100)
    path.write_bytes(compress(packed({f"./{name}": members[name] for name in reversed(members)})))
    assert_read(path)


def test_choosing_rewards(path):
    nothing = np.where(np.isfinite(COSTS), 0, COSTS)
    np.testing.assert_array_equal(read_umb(written_by_umbi(path))[0].rewards, nothing)
    mdp = read_umb(written_by_umbi(path, cost=COST, reward=TIME))[0]
    np.testing.assert_array_equal(mdp.rewards, nothing)
    np.testing.assert_allclose(mdp.metrics["cost"], np.where(np.isfinite(COSTS), COSTS, 0))
    assert mdp.metrics["reward_"].tolist() == [[1, 2], [0, 0], [3, 0], [4, 0]]
    for name in ("cost", "r0"):
        np.testing.assert_allclose(read_umb(path, name)[0].rewards, COSTS)
    with pytest.raises(ValueError, match=r"model\.umb: .*'fuel'; choose from cost, reward"):
        read_umb(path, "fuel")


def test_members_that_may_be_left_out(path, members):
    system = members["index.json"]["transition-system"]
    system.update({"#players": 0, "#branches": 4, "#initial-states": 0})
    del system["branch-probability-type"], members["index.json"]["annotations"]
    path.write_bytes(packed({"index.json": members["index.json"], TARGETS: integers(1, 2, 3, 3)}))
    mdp, labels = read_umb(path)
    np.testing.assert_array_equal(to_scipy(mdp).toarray(), np.eye(4)[[1, 2, 3, 3]])
    assert not labels["init"].any()
    assert not mdp.terminal.any()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"#players": 2, "player-names": ["a", "b"]}, "a game of 2 players"),
        ({"time": "stochastic", "#players": 0}, r"continuous-time model \(CTMC\)"),
        ({"time": "urgent-stochastic"}, "Markov automaton"),
        ({"#observations": 2, "observations-apply-to": "states"}, "POMDP"),
        ({"branch-probability-type": {"type": "double-interval"}}, "interval model"),
        ({"branch-probability-type": {"type": "real"}}, "index.json is not valid"),
        ({"#states": -1}, "index.json is not valid: transition-system: #states"),
        ({"#states": 5}, f"{CHOICES} has 40 bytes, but the index implies 48"),
        ({"#initial-states": 2}, "marks 1 states, but the index says 2"),
        ({"#states": 10**12}, "states are too many"),
        ({"#branches": 2**64 - 1}, "branches are too many"),
        ({"#states": 10**9}, "1,000,000,000 states and 1 actions is too large"),
        ({"#branches": 10**9}, "1,000,000,000 branches is too large"),
    ],
)
def test_refusals_by_the_index(path, members, monkeypatch, caplog, changes, cause):
    monkeypatch.setattr(limits, "host_memory", lambda: 10**10)
    members["index.json"]["transition-system"].update(changes)
    assert_refused(path, packed(members), cause)
    assert not caplog.records


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("index.json", None, "no index.json"),
        ("index.json", b"{", "not JSON"),
        ("index.json", b"[]", "must be an object"),
        ("index.json", {"format-version": 2}, "version 2 of the format"),
        *[(name, None, f"{name} is missing") for name in (BRANCHES, TARGETS, PROBABILITIES, PAID)],
        (TARGETS, integers(1, 2), "has 16 bytes, but the index implies 48"),
        (f"./{TARGETS}", integers(1, 2, 1, 3, 1, 0), "twice"),
        (CHOICES, integers(0, 3, 2, 3, 4), f"{CHOICES} decrease after entry 1"),
        (BRANCHES, integers(0, 2**32 + 3, 4, 5, 6), f"{BRANCHES} decrease after entry 1"),
        (BRANCHES, integers(0, 3, 4, 5, 7), "runs from 0 to 7, not from 0 to 6"),
        (BRANCHES, integers(0, 3, 3, 5, 6), "state 0, action 1: this choice has no branch"),
        (TARGETS, integers(1, 2, 1, 3, 2**32, 0), "state 2, action 0: the target 4294967296"),
        (PROBABILITIES, doubles(0.5, 0.25, 0.25, 1, 0.9, 1), "state 2, action 0: .* sum to 0.9"),
        (PROBABILITIES, doubles(1, -0.5, 0.5, 1, 1, 1), "state 0, action 0: .*probabilit"),
        (PROBABILITIES, doubles(1, 0, 0, np.nan, 1, 1), "state 0, action 1: .*probabilit"),
        (PAID, doubles(1, -np.inf, 1, 1), "state 0, action 1: the reward 'cost' is -inf"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_members(path, members, name, contents, cause):
    members[name] = contents
    assert_refused(path, packed({k: v for k, v in members.items() if v is not None}), cause)


def test_a_denominator_of_zero(path, members):
    members["index.json"]["transition-system"]["branch-probability-type"] = {"type": "rational"}
    members[PROBABILITIES] = integers(*[1, 0] * 6)
    assert_refused(path, packed(members), "denominator is 0")


def test_files_that_are_no_whole_archive(path, members):
    whole = packed(members)
    assert_refused(path, b"", "it is empty")
    for contents in (b"mdp\nmodule one\n" * 100, gzip.compress(b"mdp")):
        assert_refused(path, contents, "not a UMB file")
    assert_refused(path, whole[: whole.index(members[TARGETS]) + 8], "cut short")
    for contents in (gzip.compress(whole), lzma.compress(whole)):
        for end in (20, len(contents) // 2, len(contents) - 1):
            assert_refused(path, contents[:end], "cut short")
    # Only the checksum can show this.
    stored = gzip.compress(whole, 0)
    assert_refused(path, stored.replace(doubles(30), doubles(31)), "damaged")
    with pytest.raises(FileNotFoundError):
        read_umb(path.with_name("absent.umb"))


@pytest.mark.parametrize(
    ("name", "kind", "first", "cause"),
    [
        (TARGETS, tarfile.REGTYPE, False, "has 4,000,000,000 bytes, but the index implies 48"),
        ("other.bin", tarfile.REGTYPE, False, "too large"),
        ("other.bin", tarfile.REGTYPE, True, "too large"),
        ("index.json", tarfile.REGTYPE, True, "too large"),
        ("header", tarfile.XHDTYPE, True, "too large"),
        ("header", tarfile.GNUTYPE_LONGNAME, False, "too large"),
    ],
)
def test_a_bomb_is_refused_by_its_header(path, members, name, kind, first, cause):
    """Its contents are absent, so unpacking them would give another error."""
    bomb = tarfile.TarInfo(name)
    bomb.size, bomb.type = 4 * 10**9, kind
    index = packed({"index.json": members["index.json"]}).rstrip(b"\0")
    before = b"" if first else index + bytes(-len(index) % tarfile.BLOCKSIZE)
    assert_refused(path, gzip.compress(before + bomb.tobuf()), cause)


def test_endless_padding_is_not_unpacked(path, members):
    padding = gzip.compress(bytes(2**20)) * 1000
    assert_refused(path, gzip.compress(packed(members)) + padding, "too large")


def test_one_state_with_very_many_choices(path, members, monkeypatch):
    monkeypatch.setattr(limits, "host_memory", lambda: 10**10)
    index, count = members["index.json"], 20_000
    index["transition-system"].update({"#states": count, "#choices": count, "#branches": count})
    contents = packed({"index.json": index, CHOICES: integers(0, *[count] * count)})
    assert_refused(path, contents, "20,000 states and 20,000 actions is too large")


def dense(mdp):
    shape = mdp.num_states, mdp.num_actions, mdp.num_states
    return to_scipy(mdp).toarray().reshape(shape), np.asarray(mdp.rewards)


def episodes():
    """A terminal state with a value, one without, `ends`, a forbidden action and a metric."""
    successors = [[[1, 2], [0, 3]], [[0, 0], [0, 2]], [[0, 0], [0, 0]], [[0, 0], [0, 0]]]
    ends = np.zeros((4, 2, 2), bool)
    ends[1, 1, 0] = True
    return jaxdp.MDP(
        jaxdp.Sparse(successors, np.broadcast_to([0.25, 0.75], ends.shape), ends),
        [[1, 2], [-np.inf, 4], [9, 9], [9, 9]],
        0.9,
        terminal=[False, False, True, True],
        terminal_values=[0, 0, 8, 0],
        actions=["wait", "go"],
        metrics={"Fuel (l)": [[1, 2], [3, 4], [5, 6], [7, 8]], "fuel _l_": np.ones((4, 2))},
    )


def test_umbi_reads_what_is_written(path, notices):
    write_umb(path, episodes(), {"init": [0, 1, 0, 0], "Far / away": [False, False, True, False]})
    assert "the discount is left out" in notices.text
    model = umb.read(path, strict=True)
    assert model.state_is_initial == [0, 1, 0, 0, 0]
    assert model.state_to_choices == [0, 2, 3, 4, 5, 6]
    assert model.choice_to_branches == [0, 2, 4, 6, 7, 8, 9]
    assert model.branch_to_target == [1, 2, 0, 3, 2, 4, 4, 3, 4]
    assert model.branch_to_probability == [0.25, 0.75, 0.25, 0.75, 0.75, 0.25, 1, 1, 1]
    names = [model.choice_action_to_string[action] for action in model.choice_to_choice_action]
    assert names == ["wait", "go", "go", "ended", "ended", "ended"]
    found = {
        about.alias: next(iter(model.annotations[group][identifier].values()))
        for group, annotations in model.index.annotations.items()
        for identifier, about in annotations.items()
    }
    assert found == {
        "Far / away": [0, 0, 1, 0, 0],
        "ended": [0, 0, 0, 1, 1],
        "reward": [1, 2, 4, 8, 0, 0],
        "Fuel (l)": [1, 2, 4, 0, 0, 0],
        "fuel _l_": [1, 1, 1, 0, 0, 0],
    }


def test_what_is_written_comes_back(path):
    write_umb(path, episodes())
    mdp, labels = read_umb(path)
    assert (set(mdp.metrics), set(labels)) == ({"Fuel (l)", "fuel _l_"}, {"init", "ended"})
    assert labels["init"].tolist() == [1, 0, 0, 0, 0]
    second = 4 + 0.9 * 0.75 * 8
    values = [1 + 0.9 * (0.25 * second + 0.75 * 8), second, 8, 0, 0]
    np.testing.assert_allclose(oracles.optimal_values(*dense(mdp), 0.9)[0], values, atol=1e-12)


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("form", ["factored", "recomputed"])
def test_other_forms_come_back(path, form):
    marked = forms.TERMINAL.reshape(forms.SHAPE)
    write_umb(path, forms.build(form, forms.THETA, 0.9, episodic=True), {"marked": marked})
    mdp, labels = read_umb(path)
    truth = oracles.optimal_values(*forms.dense_model(forms.THETA, episodic=True), 0.9)[0]
    np.testing.assert_allclose(oracles.optimal_values(*dense(mdp), 0.9)[0], [*truth, 0], atol=1e-12)
    assert labels["marked"].tolist() == [*forms.TERMINAL, False]


def test_a_float32_chain_is_written_with_whole_rows(path, float32):
    write_umb(path, jaxdp.MDP(np.full((3, 1, 3), 1 / 3), [1, 2, 0], terminal=[False, False, True]))
    model = umb.read(path)
    assert model.index.transition_system.num_players == 0
    assert model.branch_to_target == [0, 1, 2, 0, 1, 2, 2]
    np.testing.assert_allclose(model.branch_to_probability, [*[1 / 3] * 6, 1], rtol=1e-15)


def test_storm_gives_the_same_answers(path):
    stormpy = pytest.importorskip("stormpy")

    def answer(question):
        model = stormpy.build_model_from_umb(str(path))
        result = stormpy.model_checking(model, stormpy.parse_properties(question)[0])
        return [float(result.get_value(state)) for state in range(model.nr_states)]

    write_umb(path, episodes(), {"far": [False, False, True, False]})
    np.testing.assert_allclose(answer('R{"reward"}max=? [F "ended"]'), [9.5, 10, 8, 0, 0], 1e-5)
    np.testing.assert_allclose(answer('Pmax=? [F "far"]'), [0.9375, 0.75, 1, 0, 0], 1e-5)
    write_umb(path, forms.build("factored", forms.THETA, 0.9, episodic=True))
    truth = oracles.optimal_values(*forms.dense_model(forms.THETA, episodic=True), 0.9)[0]
    discounted = answer('R{"reward"}max=? [Cdiscount=0.9]')
    np.testing.assert_allclose(discounted, [*truth, 0], atol=1e-4)


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    path.write_bytes(b"old")
    for labels, cause in [
        ({"goal": [0, 1]}, r"the label 'goal' must have shape \(4,\)"),
        ({"goal": [0, 1, 2, 3]}, "not a list of indices"),
        ({"ended": [0, 1, 0, 0]}, "rename yours"),
        ({3: [0, 1, 0, 0]}, "must map names to masks"),
    ]:
        with pytest.raises(ValueError, match=cause):
            write_umb(path, episodes(), labels)
    with pytest.raises(ValueError, match="folder is missing"):
        write_umb(path.parent / "absent" / path.name, episodes())

    def fail(*arguments):
        raise OSError("the disk is full")

    monkeypatch.setattr(tarfile.TarFile, "addfile", fail)
    with pytest.raises(OSError, match="full"):
        write_umb(path, episodes())
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_importing_io_does_not_load_umbi():
    code = "import sys, jaxdp.io; assert not {'umbi', 'scipy.sparse'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
