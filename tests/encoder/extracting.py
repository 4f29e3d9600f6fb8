from cdfsl_bench.encoder.base import NO_ROLLOUT, UNADJUSTED, Request, join
from cdfsl_bench.records.method import Backbone, Method
from tests.tiny import SIZE


def extract(extractor, pixels, adjustment=UNADJUSTED, readout=NO_ROLLOUT, reuse=None, features="last"):
    backbone = Backbone(model="", digest="", depth=extractor.vit.depth, image_size=SIZE)
    method = Method(
        backbone=backbone, precision="fp32", adjustment=adjustment, readout=readout, features=features
    )
    return join(extractor.pooled(pixels, Request.of(method), reuse), method)
