"""How a value meets the stored one. In a new row, the stored value counts as null."""

from ._contract import db
from ._values import Ruled, Value


def greatest(value: Value) -> Ruled:
    """Keeps the greater of this and the stored value. A null on either side gives the other."""
    return Ruled(db.Rule.GREATEST, value)


def least(value: Value) -> Ruled:
    """Keeps the lesser of this and the stored value. A null on either side gives the other."""
    return Ruled(db.Rule.LEAST, value)


def first(value: Value) -> Ruled:
    """Keeps the stored value, unless that is null."""
    return Ruled(db.Rule.FIRST, value)


def merge(patch: Value) -> Ruled:
    """Applies a dict to a JSON column as a merge patch (RFC 7396). None clears the column."""
    return Ruled(db.Rule.MERGE, patch)


def union(elements: Value) -> Ruled:
    """Adds to an array column those elements of a list that it lacks. None adds nothing."""
    return Ruled(db.Rule.UNION, elements)
