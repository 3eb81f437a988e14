"""Data branches."""

from __future__ import annotations

from fastapi import APIRouter
from fastapi.responses import Response

from headwater.server.answers import Body, Name, answer
from headwater.server.rights import Anyone, Contributor, Here

router = APIRouter(tags=["branches"])


class Forking(Body):
    name: Name
    root_id: Name | None = None


@router.get("/orchestration/branches")
def list_branches(site: Here, caller: Anyone) -> Response:
    return answer(site.project.branches.list())


@router.post("/orchestration/branches")
def fork(body: Forking, site: Here, caller: Contributor) -> Response:
    """Pin the trunk's present versions of the root's lineage, or of everything."""
    return _changed(site, {"name": body.name, "pinned": site.project.branches.fork(body.name, body.root_id)})


@router.post("/orchestration/branches/{name:path}/merge")
def merge(name: str, site: Here, caller: Contributor) -> Response:
    return _changed(site, site.project.branches.merge(name))


@router.post("/orchestration/branches/{name:path}/rebase")
def rebase(name: str, site: Here, caller: Contributor) -> Response:
    return _changed(site, site.jobs.start("rebase", name, started_by=caller.name))


@router.delete("/orchestration/branches/{name:path}")
def drop(name: str, site: Here, caller: Contributor, root_id: str | None = None) -> Response:
    return _changed(site, {"name": name, "dropped": site.project.branches.drop(name, root_id)})


@router.post("/datasets/{id}/branches/{name:path}/promote")
def promote(id: str, name: str, site: Here, caller: Contributor) -> Response:
    """Merge one dataset."""
    return _changed(site, site.project.promote(id, name))


def _changed(site: Here, value: object) -> Response:
    site.surveys.forget()
    return answer(value)
