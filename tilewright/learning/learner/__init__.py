"""The parts of the model: its features and its two predictors."""
