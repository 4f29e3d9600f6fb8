"""`serve --classifier`, as a real server."""

import base64
import csv
import io
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from PIL import Image

from cdfsl_bench import Classifier
from tests.fewshot.synthetic import save_tinted
from tests.web.conftest import serving

CLASSES = ["<img src=x onerror=alert(1)>", "a_very_long_name_" * 5, "plain"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("classifying")
    labelled = save_tinted(folder / "labelled", dict.fromkeys(CLASSES, 6))
    save_tinted(folder / "new", dict.fromkeys(CLASSES, 7), seed=1)
    Classifier.fit(labelled, model=tiny_model, image_size=16, precision="fp32", workdir=folder).save(
        folder / "tints"
    )
    return folder


@pytest.fixture(scope="module")
def served(folder):
    with serving(folder, "--classifier", folder / "tints") as address:
        yield None, address.removesuffix("/predict")


@pytest.fixture(scope="module")
def post(served):
    with httpx.Client(base_url=served[1], trust_env=False, timeout=60) as client:
        yield lambda *contents, **options: client.post(
            "/api/v1/predict",
            files=[("images", (f"{index}.png", each)) for index, each in enumerate(contents)] or None,
            **options,
        )


def test_twenty_clients_at_once_get_what_one_gets_and_what_predict_gives(post, folder):
    files = sorted((folder / "new").glob("*/*"))[:20]
    contents = [file.read_bytes() for file in files]
    alone = [post(each).json() for each in contents]
    with ThreadPoolExecutor(20) as clients:
        assert [each.json() for each in clients.map(post, contents)] == alone
    for found, expected in zip(
        post(*contents).json(), Classifier.load(folder / "tints").predict(files), strict=True
    ):
        assert found.keys() == vars(expected).keys() and found["nearest"] == expected.nearest
        assert found["probabilities"] == pytest.approx(expected.probabilities, abs=1e-4)


def test_a_bad_upload_is_refused_and_the_server_goes_on(post, folder):
    good, vast = (folder / "new" / "plain" / "0.png").read_bytes(), io.BytesIO()
    Image.new("1", (9000, 9000)).save(vast, "PNG")
    for contents, status, words in [
        ([good, good[:200]], 400, "cannot read 1.png: cut short"),
        ([b""], 400, "empty"),
        ([vast.getvalue()], 400, "80,000,000 pixels"),
        ([good] * 33, 413, "limit of 32"),
        ([bytes(21 * 2**20)], 413, "0.png is past the limit of 20 MiB"),
        ([], 422, "images"),
    ]:
        answer = post(*contents)
        assert answer.status_code == status and words in answer.json()["detail"]
    assert post(*[bytes(17 * 2**20)] * 4).status_code == 413
    assert post(good).json()[0]["label"] == "plain"


def test_the_endpoint_and_its_limits_are_in_the_openapi_page_only_with_a_classifier(served, client):
    paths = httpx.get(f"{served[1]}/api/v1/openapi.json", trust_env=False).json()["paths"]
    assert "At most 32 images" in paths["/api/v1/predict"]["post"]["description"]
    assert client.post("/api/v1/predict").status_code == client.get("/predict").status_code == 404


def test_images_dropped_on_a_phones_page_get_their_labels(browser, served, folder):
    from playwright.sync_api import expect

    tab, faults = browser.new_page(viewport={"width": 390, "height": 800}), []
    tab.on("pageerror", faults.append)
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.goto(f"{served[1]}/predict")
    contents = [(folder / "new" / name / "0.png").read_bytes() for name in CLASSES[:2]] + [b"no image"]
    transfer = tab.evaluate_handle(
        """contents => {
            const transfer = new DataTransfer();
            for (const each of contents)
                transfer.items.add(new File([Uint8Array.from(atob(each), c => c.charCodeAt(0))], "<b>photo.png"));
            return transfer;
        }""",
        [base64.b64encode(each).decode() for each in contents],
    )
    tab.dispatch_event("#drop", "drop", {"dataTransfer": transfer})
    expect(tab.locator(".prediction h2")).to_have_text([*CLASSES[:2], "Not labelled"])
    expect(tab.locator(".prediction .alert").last).to_contain_text("cannot read <b>photo.png")
    tab.set_input_files("input[type=file]", folder / "new" / "plain" / "1.png")
    expect(tab.locator(".prediction h2").first).to_have_text("plain")
    expect(tab.locator(".prediction img").first).to_have_js_property("naturalWidth", 24)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390 and faults == []
    tab.close()


def test_results_are_counted_copied_downloaded_and_kept_and_a_failed_upload_is_tried_again(
    browser, served, folder, tmp_path
):
    from playwright.sync_api import expect

    context = browser.new_context(permissions=["clipboard-read"])
    tab = context.new_page()
    tab.goto(f"{served[1]}/predict")
    expect(tab.locator("#class-names .badge")).to_have_text(CLASSES)
    assert "32" not in tab.inner_text("#drop")
    Image.open(folder / "new" / "plain" / "0.png").save(tmp_path / "=scan.tif")
    tab.route("**/api/v1/predict", lambda route: route.abort(), times=1)
    tab.set_input_files(
        "input[type=file]",
        [tmp_path / "=scan.tif", *[folder / "new" / name / "1.png" for name in CLASSES[1:]]],
    )
    expect(tab.locator(".prediction h2")).to_have_text(["Not labelled", *CLASSES[1:]])
    tab.reload()
    tab.click("text=Try again >> visible=true")
    expect(tab.locator("#summary dl > *")).to_have_text(["plain", "2", CLASSES[1], "1"])
    tab.reload()
    expect(tab.locator(".prediction", has_text="=scan.tif").locator("img")).to_have_js_property(
        "naturalWidth", 24
    )
    with tab.expect_download() as download:
        tab.click("#download")
    rows = list(csv.reader(download.value.path().read_text(encoding="utf-8-sig").splitlines()))
    assert [row[:2] for row in rows] == [
        ["image", "label"],
        ["'=scan.tif", "plain"],
        ["1.png", CLASSES[1]],
        ["1.png", "plain"],
    ]
    tab.click("#copy")
    assert (
        list(csv.reader(tab.evaluate("navigator.clipboard.readText()").splitlines(), delimiter="\t")) == rows
    )
    tab.click("#clear")
    expect(tab.locator(".prediction")).to_have_count(0)
    tab.reload()
    expect(tab.locator("#summary")).to_be_hidden()
    context.close()
