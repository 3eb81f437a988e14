"""Who is signed in, and tokens."""

from __future__ import annotations

from fastapi import APIRouter
from fastapi.responses import Response

from headwater.server.answers import Body, Name, answer
from headwater.server.rights import Anyone, Here, Owner
from headwater.store.tokens import Role

router = APIRouter(tags=["access"])


class NewToken(Body):
    name: Name
    role: Role = "reader"


@router.get("/session")
def session(site: Here, caller: Anyone) -> Response:
    """The project's name, and the caller's name and role: null for a visitor to a public project."""
    return answer(
        {"project": site.name, "name": caller.name if caller else None, "role": caller.role if caller else None}
    )


@router.get("/tokens")
def list_tokens(site: Here, caller: Owner) -> Response:
    return answer([each.as_dict() for each in site.project.tokens.list()])


@router.post("/tokens")
def create_token(body: NewToken, site: Here, caller: Owner) -> Response:
    return answer({"name": body.name, "role": body.role, "token": site.project.tokens.create(body.name, body.role)})


@router.delete("/tokens/{name:path}")
def revoke_token(name: str, site: Here, caller: Owner) -> Response:
    site.project.tokens.revoke(name)
    return answer({"revoked": name})
