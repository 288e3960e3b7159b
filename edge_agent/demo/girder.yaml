# The laboratory girder, judged by a model that was trained on labelled states.
site: demo
gateway: girder
model: girder.bundle
modes: {enabled: false}
source:
  type: simulator
  structure: girder
  seed: 101
  speed: 5
  start: 2025-01-15T09:00:00Z
  story:
    - {at_s: 0, temperature_c: 22}
    - {at_s: 10, temperature_c: 45, over_s: 35}
    - {at_s: 50, state: DS5}
