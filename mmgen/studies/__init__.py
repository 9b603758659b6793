"""Experiments that train nothing: imputation by finished runs, and MaxEnt imaging."""
