"""What is out of date, and why: (graph, store) -> Plan. `plan` shows the answer and `build` carries it out."""

from headwater.plan.planner import Plan, Step, make_plan
from headwater.plan.rebuilder import Rebuilder, Verdict
from headwater.plan.selection import Request

__all__ = ["Plan", "Rebuilder", "Request", "Step", "Verdict", "make_plan"]
