"""The same labelled files as Parquet, as a WebDataset shard and as arrays."""

import io
import json
import tarfile

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image


def parquet(files, names=None, column="image", **options):
    """`files` has each content by `class/name`. With `names`, labels are numbers, named in the metadata."""
    rows = []
    for path, content in files.items():
        label, _, name = path.partition("/")
        image = {"bytes": content, "path": name} if column == "image" else content
        rows.append(
            {column: image, "label": (names.index(label) if label in names else -1) if names else label}
        )
    table = pyarrow.Table.from_pylist(rows)
    if names:
        features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    return table_file(table, **options)


def table_file(table, **options):
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(table), content, **options)
    return content.getvalue()


def shard(files, sidecar="cls", mode="w", **more):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as tar:
        for path, image in files.items():
            label, _, name = path.partition("/")
            text = f"{label}\n" if sidecar == "cls" else json.dumps({"label": label} | more)
            for member, body in ((name, image), (f"{name.partition('.')[0]}.{sidecar}", text.encode())):
                entry = tarfile.TarInfo(member)
                entry.size = len(body)
                tar.addfile(entry, io.BytesIO(body))
    return content.getvalue()


def stacked(files):
    return np.stack([Image.open(io.BytesIO(each)) for each in files.values()])


def arrays(save=np.savez_compressed, **named):
    content = io.BytesIO()
    save(content, **named)
    return content.getvalue()
