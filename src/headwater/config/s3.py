"""An S3 client from a connection's settings. What they leave out, boto3 takes from its usual places."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from headwater.errors import StepError, require

ACCESS = ("endpoint", "region", "access_key_id", "secret_access_key", "session_token")


def client_for(access: Mapping[str, str]) -> Any:
    keys = {f"aws_{name}": access.get(name) for name in ACCESS[2:]}
    session = require("boto3", "headwater[s3]").Session(region_name=access.get("region"), **keys)
    return session.client("s3", endpoint_url=access.get("endpoint"))


def split(url: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = url[len("s3://") :].partition("/")
    return bucket, key


@contextmanager
def explained(doing: str) -> Iterator[None]:
    ours, core = require("boto3.exceptions", "headwater[s3]"), require("botocore.exceptions", "headwater[s3]")
    try:
        yield
    except (ours.Boto3Error, core.BotoCoreError, core.ClientError, ValueError) as error:
        hint = "check the URL, and the connection's `endpoint`, `region` and keys"
        raise StepError(f"cannot {doing}: {error}", hint) from None
