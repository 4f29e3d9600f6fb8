import pytest

from tests.data.samples import PETS, opened, write


@pytest.fixture
def pets(tmp_path, workdir):
    """Two classes of two images, as plain class folders in `tmp_path / "pets"`."""
    return opened(write(tmp_path / "pets", PETS), workdir)


@pytest.fixture
def open_files(tmp_path, workdir):
    """Write some files into `tmp_path / "set"`, and open it or something in it."""
    return lambda files, at="", **options: opened(write(tmp_path / "set", files) / at, workdir, **options)
