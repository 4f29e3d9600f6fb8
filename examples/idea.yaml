# The hook of idea.py at three strengths, beside a ResNet-18 and the built-in rows.
#   cdfsl-bench sweep examples/idea.yaml
backbone: {model: facebook/dinov2-small, image_size: 112}
source: {data: glyphs, epochs: 2, backbone_lr: 1e-5, seeds: [0, 1]}
targets: [digits]
methods:
  resnet: {model: resnet18.a1_in1k, image_size: 224, trained: false}
  noise:
    hook: {use: "idea:LikePatches"}
    vary: {hook.share: [0.1, 0.3, 0.5]}
