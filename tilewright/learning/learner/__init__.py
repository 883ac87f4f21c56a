"""The parts of the model: its features, its nets, and what stands in for them on winners alone."""
