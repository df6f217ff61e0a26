"""Which of a statement's charges are which payment's fees. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from payonce.reconciliation.matching import Candidate, Match
from payonce.reconciliation.statement import Charge, Statement


@dataclass(frozen=True)
class Fee:
    receipt: str
    amount_minor: int
    payment: Candidate


def fees_of(statements: Iterable[Statement], matches: Sequence[Match]) -> tuple[list[Fee], list[int]]:
    """The charges of each receipt as one fee, and the amounts of those that are no payment's fee."""
    payers = {
        one.line.receipt: one.proven
        for one in matches
        if one.proven and one.proven.amount_minor == one.line.amount_minor
    }
    totals: dict[tuple[str, str], int] = defaultdict(int)
    for charge in _each_once(statements):
        paid = charge.receipt if charge.receipt in payers else charge.linked
        totals[charge.receipt, paid] += charge.amount_minor
    fees, others = [], []
    for (receipt, paid), amount_minor in sorted(totals.items()):
        if paid in payers and amount_minor > 0:
            fees.append(Fee(receipt, amount_minor, payers[paid]))
        else:
            others.append(amount_minor)
    return fees, others


def _each_once(statements: Iterable[Statement]) -> list[Charge]:
    """Statements may overlap, and two layouts word one charge differently. The fuller account of it wins."""
    fullest: dict[tuple[str, int], list[Charge]] = defaultdict(list)
    for statement in statements:
        alike: dict[tuple[str, int], list[Charge]] = defaultdict(list)
        for charge in statement.charges:
            alike[charge.receipt, charge.amount_minor].append(charge)
        for key, charges in alike.items():
            fullest[key] = max(
                fullest[key], charges, key=lambda some: (len(some), any(one.linked for one in some))
            )
    return [charge for charges in fullest.values() for charge in charges]
