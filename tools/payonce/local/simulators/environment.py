"""The variables that point Payonce at the simulators, and tell the simulators whom to let in."""

import base64
import hashlib


def provider_environment(url: str, secret: str) -> dict[str, str]:
    """Both providers at `url`, with credentials that are the same for the same `secret`."""

    def derive(name: str, length: int) -> str:
        return hashlib.shake_256(f"{name}:{secret}".encode()).hexdigest(length // 2)

    return {
        "PAYONCE_INCREASE__BASE_URL": url,
        "PAYONCE_INCREASE__API_KEY": "sandbox_key_" + derive("api key", 40),
        "PAYONCE_INCREASE__SOURCE_ACCOUNT_NUMBER_ID": "account_number_" + derive("account number", 20),
        "PAYONCE_INCREASE__WEBHOOK_SECRET": "shared_" + derive("webhook secret", 48),
        "PAYONCE_MPESA__BASE_URL": url,
        "PAYONCE_MPESA__CONSUMER_KEY": "key" + derive("consumer key", 44),
        "PAYONCE_MPESA__CONSUMER_SECRET": "secret" + derive("consumer secret", 58),
        "PAYONCE_MPESA__SHORTCODE": "174379",
        "PAYONCE_MPESA__PASSKEY": derive("passkey", 64),
        "PAYONCE_MPESA__PAYOUT_SHORTCODE": "600111",
        "PAYONCE_MPESA__INITIATOR_NAME": "simulator",
        "PAYONCE_MPESA__SECURITY_CREDENTIAL": base64.b64encode(derive("initiator", 256).encode()).decode(),
        "PAYONCE_MPESA__CALLBACK_SECRET": derive("callback secret", 64),
    }
