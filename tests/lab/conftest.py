import pytest

from tests.lab import Lab, missing_requirements


@pytest.fixture(scope="module")
def own_lab(tmp_path_factory):
    """A lab that one module's tests may disturb."""
    if missing := missing_requirements():
        pytest.skip(missing)
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab
