"""Fetch a benchmark set that needs no login."""

import logging
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import pooch

from cdfsl_bench.data.archives import Zip
from cdfsl_bench.data.standards import Download, Standard
from cdfsl_bench.records.errors import InputError, WorkError

# Zenodo refuses the default user agent of `requests`.
HEADERS = {"User-Agent": "cdfsl-bench"}


def download(standard: Standard, folder: Path, progress: Any = False) -> None:
    """Download and unpack a set. `folder` appears only once it is whole.

    `progress` is a progress bar as pooch takes it. Finished archives outlive a failure, for the next try.
    """
    pooch.get_logger().setLevel(logging.WARNING)
    waiting = folder.with_name(f".{folder.name}-download")
    waiting.mkdir(parents=True, exist_ok=True)
    archives = [_fetch(source, waiting, progress) for source in standard.downloads]
    with tempfile.TemporaryDirectory(dir=waiting) as scratch:
        unpacked = Path(scratch, folder.name)
        for archive in archives:
            _unpack(archive, unpacked)
        unpacked.rename(folder)
    shutil.rmtree(waiting)


def _fetch(source: Download, folder: Path, progress: Any) -> Path:
    name = source.url.rpartition("/")[2]
    try:
        downloader = pooch.HTTPDownloader(progressbar=progress, chunk_size=2**20, headers=HEADERS)
        path = Path(pooch.retrieve(source.url, source.checksum, name, folder, downloader=downloader))
    except ValueError:
        raise WorkError(f"{source.url} does not have the expected checksum. Run this again.") from None
    except OSError as error:
        if error.errno is not None:
            raise  # The disk's fault; network errors carry no number.
        raise WorkError(
            f"cannot download {source.url}: {error}\n"
            f"Run this again, if need be after saving the file by other means as {folder / name}."
        ) from None
    size = path.stat().st_size
    if source.size not in (None, size):
        path.unlink()
        raise WorkError(
            f"{source.url} has {size:,} bytes where {source.size:,} are expected. Run this again."
        )
    return path


def _unpack(archive: Path, folder: Path) -> None:
    try:
        Zip(archive).close()  # Refuses entries that leave their folder, and sizes past the limit.
        with zipfile.ZipFile(archive) as opened:
            opened.extractall(folder)
    except (InputError, zipfile.BadZipFile) as error:
        archive.unlink()
        raise WorkError(f"the download is damaged: {error}") from None
