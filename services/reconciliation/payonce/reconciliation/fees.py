"""Turns the charges on statements into the fees of payments. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from payonce.providers.statements import Charge, Statement
from payonce.reconciliation.matching import Candidate, Match


@dataclass(frozen=True)
class Fee:
    receipt: str
    amount_minor: int
    payment: Candidate


def fees_of(statements: Iterable[Statement], matches: Sequence[Match]) -> tuple[list[Fee], list[int]]:
    """Returns a fee for each receipt's charges, and the amounts of the charges that belong to no payment."""
    # If a credit and a debit share a receipt, the debit comes last here, and so it bears the fee.
    payments = {
        one.line.receipt: payment
        for one in sorted(matches, key=lambda one: not one.line.paid_in)
        if (payment := one.proven_payment) and payment.amount_minor == one.line.amount_minor
    }
    totals: dict[tuple[str, str], int] = defaultdict(int)
    for charge in _distinct_charges(statements):
        payment_receipt = charge.receipt if charge.receipt in payments else charge.payment_receipt
        totals[charge.receipt, payment_receipt] += charge.amount_minor
    fees, others = [], []
    for (receipt, payment_receipt), amount_minor in sorted(totals.items()):
        if payment_receipt in payments and amount_minor > 0:
            fees.append(Fee(receipt, amount_minor, payments[payment_receipt]))
        else:
            others.append(amount_minor)
    return fees, others


def _distinct_charges(statements: Iterable[Statement]) -> list[Charge]:
    """Statements may overlap. For each receipt and amount, we use the statement that says the most.

    That is the one with the most such charges, or else the one that links them to a payment.
    """
    fullest: dict[tuple[str, int], list[Charge]] = defaultdict(list)
    for statement in statements:
        alike: dict[tuple[str, int], list[Charge]] = defaultdict(list)
        for charge in statement.charges:
            alike[charge.receipt, charge.amount_minor].append(charge)
        for key, charges in alike.items():
            fullest[key] = max(
                fullest[key], charges, key=lambda some: (len(some), any(one.payment_receipt for one in some))
            )
    return [charge for charges in fullest.values() for charge in charges]
