"""A share of a whole: as the type of a setting, and as a figure in a row."""

import re
from typing import Annotated, TypeAlias


def _parse_percentage(value: object) -> float:
    match = re.fullmatch(r"\s*(\d{1,3}(?:\.\d{1,9})?)\s?%\s*", value) if isinstance(value, str) else None
    if not match or not 0 < float(match[1]) <= 100:
        raise ValueError('must be a percentage in quotes, above 0 and up to 100, such as "90%"')
    return float(match[1]) / 100


Percentage: TypeAlias = Annotated[float, _parse_percentage]  # "90%" is 0.9


def ratio(part: float | None, whole: float | None) -> float | None:
    return round(part / whole, 4) if part is not None and whole else None
