"""Files on disk to a labelled set of images, and on to pixels."""

from cdfsl_bench.data.decode import preprocess, read_image
from cdfsl_bench.data.files import find_images
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.locating import locate
from cdfsl_bench.data.opening import open_data
from cdfsl_bench.data.pixels import load_pixels

__all__ = ["ImageSet", "find_images", "load_pixels", "locate", "open_data", "preprocess", "read_image"]
