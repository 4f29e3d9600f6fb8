# Your own images on a frozen backbone. Each class needs 40 images: half to search on, half to report on.
#   cdfsl-bench sweep sweeps/frozen.yaml --target DATA
name: frozen
backbone: {model: vit_small_patch16_224.dino, image_size: 112}
protocol: {ways: 5, shots: [1, 5], queries: 15, episodes: 2000, seed: 0}
method: {features: multi-block, head: lda}
search:
  trials: 6
  sampler: gradient
  selection: held-out-images
  space:
    tau: {blocks: all, low: 0, high: 3}
    # Patch means help on textures, and the last block alone on images like those that the backbone was trained on.
    features: [multi-block, multi-block+mean, last]
