"""What the methods have in common."""

from typing import NamedTuple, Protocol

from headwater.store import Content, Version


class Made(NamedTuple):
    content: Content
    extent: str  # how much was redone, or why all of it was


class Method(Protocol):
    """Its constructor raises Obstacle if the query does not suit it."""

    name: str  # as `Slicing.method` has it

    @property
    def keeps_order(self) -> bool:
        """Whether a full build's order is fixed, and so is this method's."""

    def build(self) -> Content:
        """Make all rows, in such a way that the next build can keep most."""

    def update(self, present: Version) -> Made:
        """Redo what has been touched since this method made `present`. It may raise InFull."""
