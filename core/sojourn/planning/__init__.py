"""Fitting, sizing, sweeps and reports: clients of `solve`, like any user's code."""
