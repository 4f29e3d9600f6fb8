"""Each test has a process of its own, since the hub's library reads its settings on import."""

import os
import socket
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

SCRIPT = """
import sys
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.weights.hub import model_file
try:
    print(model_file("lab/model", "model.safetensors", "pytorch_model.bin").read_text())
except InputError as error:
    sys.exit(str(error))
"""


class Hub(SimpleHTTPRequestHandler):
    def end_headers(self):
        found = self.path.endswith(".bin")
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header(*(("ETag", '"abc"') if found else ("X-Error-Code", "EntryNotFound")))
        super().end_headers()

    def log_message(self, *_):
        pass


def fetch(port, home):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    settings = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(home), "no_proxy": "127.0.0.1"}
    settings["HF_HUB_DISABLE_TELEMETRY"] = "1"
    return subprocess.run([sys.executable, "-c", SCRIPT], env=kept | settings, capture_output=True, text=True)


def test_no_connection_gets_one_message_and_no_retries(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        [message] = fetch(closed.getsockname()[1], tmp_path).stderr.splitlines()
    assert message.startswith('cannot download "lab/model"')
    assert "local folder" in message


def test_the_second_name_is_downloaded_and_then_needs_no_connection(tmp_path):
    folder = tmp_path / "hub/lab/model/resolve/main"
    folder.mkdir(parents=True)
    (folder / "pytorch_model.bin").write_text("weights")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Hub, directory=tmp_path / "hub")) as server:
        threading.Thread(target=server.serve_forever).start()
        online = fetch(server.server_port, tmp_path / "home")
        server.shutdown()
    assert online.stdout == fetch(server.server_port, tmp_path / "home").stdout == "weights\n"
