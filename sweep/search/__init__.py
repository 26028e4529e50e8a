"""Suggests the parameters of new trials. No other package imports Optuna."""
