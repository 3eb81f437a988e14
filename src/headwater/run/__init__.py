"""Carries out a plan: a scheduler for the order, and a runner for each kind of step."""
