"""Lineage orders datasets. A flow orders what is not a dataset: a graph of steps in `flows/NAME.toml`."""

from headwater.automation.flows.flows import FlowRun, Flows

__all__ = ["FlowRun", "Flows"]
