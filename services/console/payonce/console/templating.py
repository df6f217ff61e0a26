"""Loads the templates, with the filters that format times, ages and money."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined

from payonce.console import labels
from payonce.schemas.base import utc_now
from payonce.schemas.ids import short_code
from payonce.schemas.masking import mask_account
from payonce.schemas.money import format_figure, format_minor, format_totals

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def age(moment: datetime) -> str:
    seconds = max(0, int((utc_now() - moment).total_seconds()))
    return next((f"{seconds // size} {unit}" for unit, size in _UNITS if seconds >= size), f"{seconds} s")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def money(amount_minor: int, currency: str) -> str:
    try:
        return format_minor(int(amount_minor), currency)
    except ValueError:  # a reconciliation may find a record whose currency does not exist
        return f"{amount_minor:,} minor units of {currency}"


def without_account(reference: str, account: str) -> str:
    """Masks a phone inside a provider reference. The rest is kept, for quoting to the provider."""
    number = account[-9:]
    return reference.replace(number, mask_account(number))


def totals(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return format_totals((int(row["amount_minor"]), row["currency"]) for row in rows)


def templates(zone: ZoneInfo) -> Environment:
    environment = Environment(
        loader=PackageLoader("payonce.console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"labels": labels, "zone": zone.key, "now": utc_now}
    environment.filters |= {
        "age": age,
        "counted": counted,
        "totals": totals,
        "money": money,
        "figure": format_figure,
        "number": "{:,}".format,
        "local": lambda moment, form="%d %b %Y, %H:%M:%S": moment.astimezone(zone).strftime(form),
        "account": mask_account,
        "without": without_account,
        "short_code": short_code,
    }
    return environment
