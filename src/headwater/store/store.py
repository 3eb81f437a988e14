from __future__ import annotations

from headwater.store.branches import Branches
from headwater.store.builds import Builds
from headwater.store.catalog import Catalog
from headwater.store.deliveries import Deliveries
from headwater.store.files import Files
from headwater.store.flows import FlowRuns
from headwater.store.leases import Leases
from headwater.store.positions import Positions
from headwater.store.schedules import Firings
from headwater.store.tokens import Tokens
from headwater.store.versions import Versions


class Store:
    """The folder `.headwater/`. Nothing is created in it until something is written."""

    def __init__(self, home: str) -> None:
        self.home = home
        self.catalog = Catalog(home)
        self.leases = Leases(home)
        self.files = Files(home, self.leases)
        self.versions = Versions(self.catalog)
        self.branches = Branches(self.catalog)
        self.builds = Builds(self.catalog, self.leases)
        self.deliveries = Deliveries(self.catalog)
        self.firings = Firings(self.catalog, self.leases)
        self.flows = FlowRuns(self.catalog)
        self.tokens = Tokens(self.catalog)
        self.positions = Positions(self.catalog)

    def close(self) -> None:
        self.catalog.close()
