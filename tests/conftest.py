import os

import pytest
from hypothesis import HealthCheck, settings
from workspace import Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

# The developer's own git settings must not reach the repositories that the tests make.
os.environ.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_SYSTEM=os.devnull)
for role in ("AUTHOR", "COMMITTER"):
    os.environ.update({f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.invalid"})


@pytest.fixture
def ws(tmp_path):
    """An empty project."""
    return Workspace(tmp_path / "project")
