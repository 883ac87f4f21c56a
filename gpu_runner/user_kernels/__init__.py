"""Users' own families: `[families.NAME]` in the `tilewright.toml` of the host that reads it."""
