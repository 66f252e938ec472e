"""Pydantic settings and field types shared by the network configs.

Each config is a frozen pydantic dataclass, so `dataclasses.asdict` and `dataclasses.replace` accept it.
"""

from typing import Annotated

from pydantic import ConfigDict, Field, ValidationError

FORBID_UNKNOWN_FIELDS = ConfigDict(extra="forbid")

# Strict mode rejects True, 2.0 and "2".
PositiveInt = Annotated[int, Field(strict=True, gt=0)]
PositiveInts = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


def check_upper_bound(name: str, value: int, limit_name: str, limit: int) -> None:
    """Raise a ValueError that names both fields and their values if `value` exceeds `limit`."""
    if value > limit:
        raise ValueError(f"{name} is {value}, expected at most {limit_name} ({limit})")


def check_divisible(name: str, value: int, divisor_name: str, divisor: int) -> None:
    """Raise a ValueError that names both fields and their values unless `divisor` divides `value`."""
    if value % divisor:
        raise ValueError(f"{name} is {value}, expected a multiple of {divisor_name} ({divisor})")


def format_validation_error(error: ValidationError) -> str:
    """Return one line with the field, the value and the violated constraint of the first failure."""
    failure = error.errors()[0]
    field = ".".join(map(str, failure["loc"]))
    if failure["type"] == "unexpected_keyword_argument":
        return f"unknown field '{field}'"
    message = failure["msg"].removeprefix("Value error, ")
    return f"{field} is {failure['input']!r}: {message[0].lower()}{message[1:]}" if field else message
