# A road bridge with no labels, judged by a baseline learned while it was healthy.
site: demo
gateway: bridge
baseline: bridge.json
source:
  type: simulator
  structure: bridge
  seed: 102
  speed: 200
  start: 2025-01-15T09:00:00Z
  story:
    - {at_s: 0, temperature_c: 5}
    - {at_s: 360, temperature_c: -6, over_s: 900}
    - {at_s: 1560, sensor: A4, fault: flat}
    - {at_s: 2400, impact_g: 0.3}
    - {at_s: 2700, frequency_loss: 0.04}
