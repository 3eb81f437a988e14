"""What is out of date, and why: (graph, store) -> Plan. `plan` shows the answer and `build` carries it out."""

from headwater.plan.planner import Plan, Step, make_plan
from headwater.plan.rebuilder import Rebuilder
from headwater.plan.selection import Request
from headwater.plan.verdict import Verdict

__all__ = ["Plan", "Rebuilder", "Request", "Step", "Verdict", "make_plan"]
