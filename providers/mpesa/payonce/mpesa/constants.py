"""Facts about M-Pesa that several modules need."""

from zoneinfo import ZoneInfo

CURRENCY = "KES"
SHILLING_MINOR = 100
NAIROBI = ZoneInfo("Africa/Nairobi")  # M-Pesa's times carry no zone
