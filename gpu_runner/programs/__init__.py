"""Times any benchmark program that `tilewright.toml` describes. No shell is ever used."""
