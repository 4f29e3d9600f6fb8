# Your own images on a frozen backbone. Each class needs 40 images: half to search on, half to report on.
#   cdfsl-bench sweep sweeps/frozen.yaml --target DATA
name: frozen
backbone: {model: facebook/dinov2-small, image_size: 112}
protocol: {ways: 5, shots: [1, 5], queries: 15, episodes: 2000, seed: 0}
method: {features: multi-block, head: lda}
search:
  trials: 6
  sampler: gradient
  selection: held-out-images
  space:
    tau: {blocks: all, low: 0, high: 3}
    # The last block alone wins on images like those that the backbone was trained on.
    features: [multi-block, last, {cls: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11], mean: [3, 7, 11]}]
