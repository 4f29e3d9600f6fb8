"""Label images with an exported classifier, using only onnxruntime, Pillow and NumPy.

    python label.py leaves.onnx *.jpg

It reads 8-bit images. Scale a 16-bit one to 8 bits first, with 2 ** bit_depth - 1 as white.
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or ONNX Runtime reports its use to its makers.
import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
metadata = session.get_modelmeta().custom_metadata_map
classes, steps = json.loads(metadata["classes"]), json.loads(metadata["preprocessing"])
side, size = steps["resize"], steps["crop"]
start = round((side - size) / 2)

for path in sys.argv[2:]:
    image = Image.open(path)
    if steps["jpeg_draft"]:
        image.draft(None, (steps["jpeg_draft"],) * 2)
    image = ImageOps.exif_transpose(image).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    pixels = np.array(image.resize((side, side), Image.Resampling.BILINEAR))
    [shares], [unfamiliar] = session.run(
        None, {"pixels": pixels[None, start : start + size, start : start + size]}
    )
    print(path, classes[shares.argmax()], f"{shares.max():.3f}", unfamiliar, sep="\t")
