"""What a maintenance schedule does."""

from headwater import clock
from headwater.project.scope import Scope
from headwater.project.upkeep import free_unused


def maintain(scope: Scope) -> None:
    free_unused(scope.store, clock.seconds(scope.settings.retention))
