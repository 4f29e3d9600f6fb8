# Your own images on a frozen backbone. Each class needs 40 images: half to search on, half to report on.
#   cdfsl-bench sweep sweeps/frozen.yaml --target DATA
name: frozen
backbone: {model: facebook/dinov2-small, image_size: 112}
protocol: {ways: 5, shots: [1, 5], queries: 15, episodes: 2000, seed: 0}
search:
  trials: 40
  selection: held-out-images
  space:
    tau: {blocks: all, low: 0, high: 2}
    discard_ratio: {low: 0, high: 0.95}
    readout_weight: {low: 0, high: 1}
