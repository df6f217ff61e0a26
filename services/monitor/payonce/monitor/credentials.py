"""Translates librdkafka's TLS and SASL settings for aiokafka, which is Faust's Kafka client."""

import ssl
from collections.abc import Mapping
from pathlib import Path

from faust.auth import Credentials, SASLCredentials, SSLCredentials

from payonce.runtime.errors import Fatal

_PROTOCOLS = ("plaintext", "ssl", "sasl_plaintext", "sasl_ssl")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_UNSUPPORTED = ("ssl.keystore.location", "ssl.certificate.pem", "ssl.key.pem", "ssl.crl.location")


def credentials(config: Mapping[str, str]) -> Credentials | None:
    protocol = config.get("security.protocol", "plaintext").lower()
    if protocol not in _PROTOCOLS:
        raise Fatal(f"PAYONCE_KAFKA__SECURITY_PROTOCOL must be one of {', '.join(_PROTOCOLS)}.")
    context = _tls(config) if protocol.endswith("ssl") else None
    if not protocol.startswith("sasl"):
        return SSLCredentials(context) if context else None
    mechanism = config.get("sasl.mechanism", config.get("sasl.mechanisms", "")).upper()
    if mechanism not in _MECHANISMS:
        raise Fatal(f"For the monitor, set PAYONCE_KAFKA__SASL_MECHANISM to one of {', '.join(_MECHANISMS)}.")
    return SASLCredentials(
        username=config.get("sasl.username"),
        password=config.get("sasl.password"),
        mechanism=mechanism,
        ssl_context=context,
    )


def _tls(config: Mapping[str, str]) -> ssl.SSLContext:
    for name in _UNSUPPORTED:
        if name in config:
            raise Fatal(
                f"The monitor cannot use {name}. It reads PEM files named by ssl.ca.location, "
                "ssl.certificate.location and ssl.key.location."
            )
    authority = config.get("ssl.ca.location")
    is_folder = authority is not None and Path(authority).is_dir()
    try:
        context = ssl.create_default_context(
            cafile=None if is_folder or authority == "probe" else authority,  # "probe" means the system's CAs
            capath=authority if is_folder else None,
            cadata=config.get("ssl.ca.pem"),
        )
        if certificate := config.get("ssl.certificate.location"):
            context.load_cert_chain(
                certificate, config.get("ssl.key.location"), config.get("ssl.key.password", "")
            )
    except OSError as error:
        raise Fatal(f"Cannot read the files that PAYONCE_KAFKA__SSL_* name: {error}") from None
    if config.get("ssl.endpoint.identification.algorithm", "https").lower() == "none":
        context.check_hostname = False
    if config.get("enable.ssl.certificate.verification", "true").lower() == "false":
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
