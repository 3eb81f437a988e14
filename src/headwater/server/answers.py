"""The vocabulary that routes share."""

from __future__ import annotations

import json
from typing import Annotated, Any

from fastapi import Query
from fastapi.responses import Response
from pydantic import BaseModel, ConfigDict, StringConstraints

from headwater.store import Build
from headwater.store.tokens import Token

Name = Annotated[str, StringConstraints(min_length=1, max_length=500, pattern=r"^[^\x00]*$")]
Branch = Annotated[str | None, Query(max_length=500, description="The data branch; by default the checked-out one.")]
Exact = Annotated[bool, Query(description="In a large project, wait for a new survey rather than take the last.")]
Count = Annotated[int, Query(ge=0, le=2**53)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def encoded(value: Any) -> bytes:
    return json.dumps(value, default=lambda each: each.as_dict(), separators=(",", ":")).encode()


def answer(value: Any, status: int = 200) -> Response:
    """FastAPI's own encoder walks each value in Python, which is too slow for thousands of nodes."""
    return Response(value if isinstance(value, bytes) else encoded(value), status, media_type="application/json")


def shown(build: Build, caller: Token | None) -> dict[str, Any]:
    """Errors and warnings can quote rows, so the public sees only statuses."""
    plain = build.as_dict()
    return plain if caller else plain | {"error": None, "warnings": [], "reason": "", "started_by": None}
