# Accuracy against the abandonment probability p, and against tau in the first and the last block, on built-in data.
#   cdfsl-bench sweep sweeps/ablation.yaml
#   cdfsl-bench results ablation --figures figures
name: ablation
backbone: {model: facebook/dinov2-small, image_size: 112}
source: {data: glyphs, epochs: 2, backbone_lr: 1e-5}
targets: [digits]
protocol: {ways: 5, shots: [1, 5], queries: 15, episodes: 2000, seed: 0}
methods:
  p: {vary: {abandonment: [0, 0.2, 0.5, 0.8]}}
  first-block: {vary: {tau.0: [0, 0.5, 1, 1.5, 2]}}
  last-block: {vary: {tau.11: [0, 0.5, 1, 1.5, 2]}}
