# The first run: source training, a search and a report, on the paper's backbone and built-in data.
#   cdfsl-bench sweep sweeps/tau.yaml
name: tau
backbone: {model: vit_small_patch16_224.dino, image_size: 64}
source: {data: glyphs, epochs: 1, batch_size: 32, backbone_lr: 1e-5}
targets: [digits]
protocol: {ways: 5, shots: [1, 5], queries: 15, episodes: 2000, seed: 0}
method: {head: lda}
search:
  trials: 48
  trainings: 3  # The trials share these checkpoints.
  selection: held-out-images
  images_per_class: 40
  episodes: 1000
  space:
    tau: {blocks: all, low: 0, high: 2}
    abandonment: {low: 0, high: 0.8}
    discard_ratio: {low: 0, high: 0.95}
    readout_weight: {low: 0, high: 1}
