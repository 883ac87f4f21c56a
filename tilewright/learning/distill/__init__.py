"""Distils a small policy from the model.

The model predicts times for a pool of configs on synthetic shapes near the training shapes. A
decision tree groups the shapes that suit the same configs. Each leaf gets a few candidates, with a
cost formula for each.
"""
