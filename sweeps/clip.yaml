# CLIP with the classes' names, at 1 to 16 shots of every class, as CoOp and the papers after it report.
# The rows `zero-shot` and `names+lda` come with the backbone, and published rows stand beside those that they fit.
#   cdfsl-bench data get eurosat && cdfsl-bench sweep sweeps/clip.yaml
# For the cross-domain papers' protocol, give the four targets with --target, and add
#   --set 'protocol={ways: 5, shots: [1, 5], queries: 15, episodes: 400}'
name: clip
backbone: {model: vit_base_patch16_clip_224.openai, image_size: 224}
targets: [eurosat]
protocol: {ways: all, shots: [1, 2, 4, 8, 16], queries: all, episodes: 20, seed: 0}
methods:
  lda: {head: lda}
  # CLIP-LoRA as those papers run it. It trains on every episode, so it wants a GPU.
  # clip-lora: {finetune: {scope: lora, classifier: text, rank: 16, alpha: 8, lr: 2.0e-4, steps: 250, episodes: 3}}
