"""Runs sweeps and reports their results. From Python, use `funnel.sweep.api`."""

import os

# OpenMP reads this when PyTorch is imported. Its threads would otherwise spin while they wait for one that another
# process has displaced.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
