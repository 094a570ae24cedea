"""Every public name is documented, its examples print what they show, and the page is current."""

import doctest

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxdp
from scripts import reference

ENTRIES = [entry for module in reference.MODULES for entry in reference.entries(module)]


def test_the_page_is_current():
    is_current = reference.PAGE.read_text("utf-8") == reference.page()
    assert is_current, "run python scripts/reference.py"


def test_every_name_and_argument_is_documented():
    missing = [entry.name for entry in ENTRIES if not entry.doc]
    for entry in ENTRIES:
        described = reference.items(reference.sections(entry.doc).get("Args", ""))
        names = {name.strip(" *") for names, _ in described for name in names.split(",")} - {""}
        if entry.signature is not None:
            missing += [f"{entry.name}({name})" for name in names ^ set(entry.signature.parameters)]
    assert not missing


@pytest.mark.parametrize("entry", [x for x in ENTRIES if ">>>" in x.doc], ids=lambda x: x.name)
def test_example(entry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = {"jax": jax, "jnp": jnp, "np": np, "jaxdp": jaxdp, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(entry.doc, names, entry.name, None, None)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0
    plt.close("all")
