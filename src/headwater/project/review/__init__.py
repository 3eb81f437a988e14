"""What a change to the code would do, found without building anything."""

from headwater.project.review.comparing import review
from headwater.project.review.findings import Affected, Review

__all__ = ["Affected", "Review", "review"]
