"""The folder that `tilewright tune` puts on the PYTHONPATH of the program that it runs."""
