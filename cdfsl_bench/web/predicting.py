"""A classifier's endpoint, and the page to drop images on."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import APIRouter, File, HTTPException, Request, Response, UploadFile
from fastapi.responses import HTMLResponse

from cdfsl_bench.data.files import UnreadableError
from cdfsl_bench.data.raster import MAX_PIXELS
from cdfsl_bench.data.thumbnails import thumbnail
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.prediction import Prediction
from cdfsl_bench.web.pages import render_page

MOST_IMAGES, MOST_IMAGE_BYTES, MOST_REQUEST_BYTES = 32, 20 * 2**20, 64 * 2**20
IMAGE_LIMITS = f"{MOST_IMAGE_BYTES >> 20} MiB and {MAX_PIXELS:,} pixels"
LIMITS = f"At most {MOST_IMAGES} images and {MOST_REQUEST_BYTES >> 20} MiB in a request; {IMAGE_LIMITS} in an image."
PREVIEW_SIDE = 256

router = APIRouter()


@dataclass(frozen=True)
class ServedClassifier:
    """`predict` takes each file's name and content, and raises `InputError` for one that is no usable image."""

    name: str
    # Tells it from other classifiers, whose results a browser may hold.
    key: str
    classes: Sequence[str]
    bit_depth: int | None
    predict: Callable[[list[tuple[str, bytes]]], list[Prediction]]
    # One request is worked on at a time: it has all the cores, and the others' files wait on disk.
    turn: threading.Lock = field(default_factory=threading.Lock)


@router.post("/api/v1/predict", description=f"A prediction for each image, in the order given. {LIMITS}")
def predict(request: Request, images: Annotated[list[UploadFile], File()]) -> list[Prediction]:
    served: ServedClassifier = request.app.state.classifier
    if len(images) > MOST_IMAGES:
        raise HTTPException(
            413, f"{len(images)} images are past the limit of {MOST_IMAGES}. Send them in parts."
        )
    for each in images:
        if (each.size or 0) > MOST_IMAGE_BYTES:
            raise HTTPException(
                413, f"{each.filename} is past the limit of {MOST_IMAGE_BYTES >> 20} MiB. Reduce it."
            )
    with served.turn:
        return served.predict([(each.filename or "image", each.file.read()) for each in images])


@router.post("/predict/preview", include_in_schema=False)
def preview(request: Request, images: Annotated[UploadFile, File()]) -> Response:
    served: ServedClassifier = request.app.state.classifier
    try:
        with served.turn:
            return Response(
                thumbnail(images.file.read(), served.bit_depth, PREVIEW_SIDE), media_type="image/jpeg"
            )
    except UnreadableError as error:
        raise InputError(f"cannot read {images.filename}: {error}.") from None


@router.get("/predict", include_in_schema=False)
def predict_page(request: Request) -> HTMLResponse:
    return render_page(
        request,
        "predict.html",
        served=request.app.state.classifier,
        limits=IMAGE_LIMITS,
        most_bytes=MOST_IMAGE_BYTES,
    )
