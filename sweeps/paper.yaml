# The set-up of Zou et al. (NeurIPS 2024), as we read it. It needs the five whole data sets
# (`cdfsl-bench data get NAME`) and a GPU. We have not reproduced the published numbers.
#   cdfsl-bench sweep sweeps/paper.yaml --dry-run
name: paper
backbone: {model: vit_small_patch16_224.dino, image_size: 224}
source: {data: miniimagenet, epochs: 50, batch_size: 128, backbone_lr: 1e-6, head_lr: 1e-3, seeds: [0]}
targets: [chestx, isic, eurosat, cropdiseases]
protocol: {ways: 5, shots: [1, 5], queries: 15, episodes: 2000, seed: 0}
# Two built-in rows complete the ablation: `source-baseline` has neither part, and `paper` has both.
methods:
  abandonment-only:
    abandonment: 0.8
    note: abandonment is drawn at every step; the paper does not say how often.
  adjustment-only:
    <<: &adjustment {tau: {0: 0.3, 1: 0.3}, mask_cls_from: 5}
    note: we read "the CLS token's attention set to 0" as removing the CLS key before the softmax.
  paper-zero-mask:
    <<: *adjustment
    abandonment: 0.8
    mask_mode: zero
    note: the other reading of the mask, which clears the CLS key's weight after the softmax.
  released-code:
    abandonment: 0.8
    draw: epoch
    backbone_lr: 1e-7
    weight_decay: 0.01
    note: >-
      the released code's training, which has no adjustment. We use the last epoch;
      that code picks each target's best epoch on the test data.
  baseline-transductive: {head: centered}
  paper-transductive:
    <<: *adjustment
    abandonment: 0.8
    head: centered
    note: the paper's head, which centres features on the mean of the queries.
  baseline-fine-tuned:
    finetune: {scope: all, steps: 50, episodes: 600}
  paper-fine-tuned:
    <<: *adjustment
    abandonment: 0.8
    finetune: {scope: all, steps: 50, episodes: 600}
    note: the paper gives no fine-tuning recipe, so this one is ours.
