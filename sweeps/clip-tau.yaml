# Does a searched τ help CLIP? Run it three times: as it is, and with each of these.
#   --set 'method.head={use: lda, text_weight: 1}'
#   --set method.head=zero-shot
name: clip-tau
backbone: {model: vit_base_patch16_clip_224.openai, image_size: 224}
targets: [eurosat]
protocol: {ways: all, shots: [1, 4, 16], queries: all, episodes: 20, seed: 0}
method: {head: lda}
search:
  trials: 16
  selection: held-out-images
  images_per_class: 30
  episodes: 50
  space:
    tau: {blocks: [9, 10, 11], low: 0, high: 2}
