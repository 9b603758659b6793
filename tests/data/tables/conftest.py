import pytest

from mmgen.data.tables import table


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a file, and returns its path."""

    def save(text, name="t.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.fixture
def read(saved):
    def reader(text, label="label", **options):
        return table.read(saved(text), label, **options)

    return reader
