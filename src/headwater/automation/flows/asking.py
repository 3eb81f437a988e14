"""The `model` step. The scanner knows its answers as a dataset, so the step has only to build that."""

from __future__ import annotations

from dataclasses import replace

from headwater.automation.flows import steps


def perform(call: steps.Call) -> None:
    assert call.step.model
    steps.build(replace(call, step=call.step.model_copy(update={"build": [call.step.model.output]})))
