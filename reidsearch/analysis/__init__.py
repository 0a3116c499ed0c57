"""Statistics of finished trials: confidence intervals, parameter importance, costs and rungs.

This package returns numbers and decisions. `reidsearch.reporting` words and draws them.
"""
