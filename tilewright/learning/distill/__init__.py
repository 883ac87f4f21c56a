"""Distils a small policy from the model, with NumPy alone.

The model predicts times on synthetic sizes near the training sizes. A decision tree groups the
sizes that suit the same configs. Each leaf gets a few candidates, and each candidate gets a cost
formula and the alternatives that are most worth timing beside it.
"""
