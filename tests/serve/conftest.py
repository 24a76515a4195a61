import pytest

from ovship import api
from support.commands import serving
from support.images import files_under
from support.served import client_of, scripted_checkpoint


@pytest.fixture(scope="package")
def scripted(tmp_path_factory):
    """The exported folder of a model that says what `SCRIPTS` has."""
    folder = tmp_path_factory.mktemp("scripted")
    api.export(scripted_checkpoint(folder / "source"), folder / "out", api.ExportOptions(name="scripted", verify=False))
    return folder / "out" / "scripted"


@pytest.fixture(scope="package")
def url(smol_repository):
    before = files_under(smol_repository).keys()
    with serving(smol_repository) as (address, _):
        yield address
    assert files_under(smol_repository).keys() == before


@pytest.fixture
def client(url):
    return client_of(url)
