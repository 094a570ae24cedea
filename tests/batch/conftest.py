import pytest


@pytest.fixture
def writes(monkeypatch):
    """The chunks that are written to any store."""
    store = pytest.importorskip("jaxdp.batch.store").Store
    seen, write = [], store.write
    monkeypatch.setattr(store, "write", lambda self, *x: (write(self, *x), seen.append(x[0])))
    return seen
