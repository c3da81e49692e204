- id: memplan-check
  name: memplan check
  description: Fail a commit whose models need more memory than their baselines.
  entry: memplan check
  language: python
  additional_dependencies: [onnx]
  # The configuration names the models, and a model may have any suffix.
  pass_filenames: false
  always_run: true
