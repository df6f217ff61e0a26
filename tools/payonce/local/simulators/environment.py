"""The variables that point Payonce at the simulators, and tell the simulators whom to let in."""

import base64
import hashlib


def provider_environment(
    url: str, secret: str, *, connector: str | None = None, provider: str | None = None
) -> dict[str, str]:
    """Both providers at `url`, or one further connector. The same `secret` gives the same credentials."""
    if connector and provider:
        own, prefix = f"PAYONCE_{connector.upper()}__", f"PAYONCE_{provider.upper()}__"
        usual = provider_environment(url, f"{connector}:{secret}")
        settings = {name.removeprefix(prefix): usual[name] for name in usual if name.startswith(prefix)}
        if "SHORTCODE" in settings:
            number = int(hashlib.sha256(connector.encode()).hexdigest(), 16) % 10**6
            settings |= {"SHORTCODE": f"4{number:06}", "PAYOUT_SHORTCODE": f"3{number:06}"}
        listing = {"PAYONCE_CONNECTORS": f'["{connector}"]', own + "PROVIDER": provider}
        return listing | {own + name: value for name, value in settings.items()}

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
