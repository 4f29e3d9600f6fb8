# Which head fusion and discard ratio give the most faithful attention rollout?
# The winner is reported on other images, beside the default rollout, a random order and centre first.
#   cdfsl-bench sweep sweeps/rollout.yaml --target DATA
name: rollout
backbone: {model: facebook/dinov2-small, image_size: 112}
targets: [digits]
# For faithfulness one image is one episode: this many are reported on.
protocol: {ways: 5, shots: 5, episodes: 150, seed: 0}
search:
  objective: faithfulness
  selection: held-out-images
  sampler: grid
  trials: 9
  episodes: 40
  space:
    discard_ratio: [0, 0.5, 0.9]
    fusion: [mean, min, max]
