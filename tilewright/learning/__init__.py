"""Learns which config to launch: fits a model of times, distils policies, and scores them."""
