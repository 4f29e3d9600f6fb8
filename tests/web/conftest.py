import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import delete

from cdfsl_bench.store.database import Database
from cdfsl_bench.store.tables import Base
from cdfsl_bench.web.app import create_app
from tests.stored import store_sweep

# Chromium would otherwise call its maker's servers.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def database(tmp_path):
    return Database(tmp_path)


@pytest.fixture
def client(database):
    return TestClient(create_app(database))


@pytest.fixture(scope="session")
def demo_database(tmp_path_factory):
    """One finished sweep, `demo`. Tests leave it as it is."""
    database = Database(tmp_path_factory.mktemp("demo"))
    store_sweep(database, episodes=400)
    return database


@pytest.fixture(scope="session")
def demo(demo_database):
    return TestClient(create_app(demo_database))


@contextmanager
def serving(folder, *options):
    """The `serve` command on a free port. Yields its address."""
    command = [sys.executable, "-m", "cdfsl_bench", "serve", "--port", "0", "--workdir", folder]
    command += ["--db", f"sqlite:///{folder}/results.db", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[2]
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A running server's database, which holds `demo`, and its address."""
    folder = tmp_path_factory.mktemp("served")
    database = Database(folder)
    store_sweep(database, episodes=400)
    with serving(folder) as address:
        yield database, address


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("Chromium is not on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=QUIET)


@pytest.fixture
def page(browser, served):
    """A tab that fails its test on a console error, a dialog or a request to another host."""
    address, faults = served[1], []
    tab = browser.new_page(base_url=address)
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on("pageerror", faults.append)
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
    yield tab
    tab.close()
    assert faults == []


@pytest.fixture
def store(served):
    """The server's database, empty."""
    tables = reversed(Base.metadata.sorted_tables)
    served[0].write(lambda session: [session.execute(delete(table)) for table in tables])
    return served[0]
