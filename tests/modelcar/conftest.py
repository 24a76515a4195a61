import pytest

from ovship import api


@pytest.fixture
def store(tmp_path):
    return api.StoreOptions(layout=tmp_path / "store", plain_http=True)
