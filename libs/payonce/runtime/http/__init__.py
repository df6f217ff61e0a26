"""What the three APIs share: problem replies, exact JSON, keys, idempotent writes and paging."""
