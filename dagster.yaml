# Read by a plain `dagster dev` in this folder. `tilewright ui` has an instance of its own.
telemetry:
  enabled: false
