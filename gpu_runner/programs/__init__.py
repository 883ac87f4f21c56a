"""Any benchmark program as a family, described in `tilewright.toml`. No shell is ever used."""
