"""Plots of sweeps and of bundles. No other package imports Matplotlib or Plotly."""
