"""Pure functions from stored results to metrics, Pareto fronts and a selected trial."""
