# Serial, because a fix may span files and gradfix runs its own workers.
- id: gradfix-check
  name: gradfix check
  description: Report lost TensorFlow gradients.
  entry: gradfix check --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

- id: gradfix-fix
  name: gradfix fix
  description: Repair lost TensorFlow gradients, where the repair is safe.
  entry: gradfix fix --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
