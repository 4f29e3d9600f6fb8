# The published protocol on the whole of EuroSAT and ISIC, without source training. `make table` downloads both and runs it.
# The row `paper` is the adjustment of Zou et al. `cdfsl-bench import whole-sets` gives our results at once.
name: whole-sets
backbone: {model: vit_small_patch16_224.dino, image_size: 224, precision: fp32}
targets: [eurosat, isic]
protocol: {ways: 5, shots: [1, 5], queries: 15, episodes: 2000, seed: 0}
# A metric learns from one half of each set, so these rows are scored on the other half, beside all the others.
methods:
  unlabelled-metric: {features: multi-block+mean, metric: unlabelled}
  paper+unlabelled-metric: {features: multi-block+mean, metric: unlabelled, tau: {0: 0.3, 1: 0.3}, mask_cls_from: 5}
