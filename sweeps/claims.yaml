# The claims of Zou et al. (NeurIPS 2024) on their backbone, at a size that a CPU can run on samples of the data.
# On a GPU, add --set backbone.image_size=224 --set source.epochs=50 --set source.batch_size=128 --set source.backbone_lr=1e-6
#   cdfsl-bench sweep sweeps/claims.yaml
#   cdfsl-bench analyze miniimagenet chestx isic eurosat cropdiseases --from claims:pretrained --compare claims:p --curve-tau 1 --out figures
name: claims
backbone: {model: vit_small_patch16_224.dino, image_size: 112}
source: {data: miniimagenet, epochs: 2, batch_size: 32, backbone_lr: 1e-5, seeds: [0, 1, 2]}
targets: [chestx, isic, eurosat, cropdiseases]
protocol: {ways: 5, shots: [1, 5], queries: 15, episodes: 2000, seed: 0}
methods:
  adjustment: {trained: false, tau: {0: 0.3, 1: 0.3}, mask_cls_from: 5}
  temperature-alone: {trained: false, tau: {0: 0.3, 1: 0.3}}
  mask-alone: {trained: false, mask_cls_from: 5}
  p: {vary: {abandonment: [0, 0.4, 0.8]}}
