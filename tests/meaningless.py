"""Pictures under labels that mean nothing, so that any accuracy above chance is a leak."""

import csv

import numpy as np
from PIL import Image

CLASSES = 5
CHANCE = 100 / CLASSES


def picture(*seed):
    """Each has a colour and a pattern of its own, by which a network can learn it by heart."""
    random = np.random.default_rng(seed)
    pattern = random.uniform(40, 215, 3) + random.normal(0, 25, (12, 12, 1))
    return Image.fromarray(pattern.clip(0, 255).astype(np.uint8)).resize((64, 64), Image.Resampling.BICUBIC)


def write_classes(folder, seed, each, first=0):
    for label in range(CLASSES):
        (folder / f"class{label}").mkdir(parents=True, exist_ok=True)
        for number in range(first, first + each):
            picture(seed, label, number).save(folder / f"class{label}" / f"{number}.png")
    return folder


def save_again(folder, copy):
    """Smaller, mirrored, as JPEG and under other names."""
    for number, file in enumerate(sorted(folder.glob("*/*.png"))):
        (copy / file.parent.name).mkdir(parents=True, exist_ok=True)
        image = Image.open(file).resize((56, 56)).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        image.save(copy / file.parent.name / f"photo{number}.jpg", quality=92)
    return copy


def write_patients(file, seed, patients, split=""):
    """Three different pictures of each patient. Rows are added to the CSV if it exists."""
    file.parent.mkdir(parents=True, exist_ok=True)
    header = [] if file.exists() else [["file", "label", "patient_id", "split"]]
    with file.open("a", newline="") as table:
        writer = csv.writer(table)
        writer.writerows(header)
        for patient in patients:
            for number in range(3):
                name = f"s{seed}p{patient}n{number}.png"
                picture(seed, patient, number).save(file.parent / name)
                writer.writerow([name, f"class{patient % CLASSES}", f"p{patient}", split])
    return file
