"""The thin files that differ between AMD and NVIDIA."""
