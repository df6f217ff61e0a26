"""Encrypts an endpoint's URL and signing secret, so that they can go on the directory's topic. No I/O."""

import base64
import hmac
import json
import secrets
from dataclasses import asdict, dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12


@dataclass(frozen=True, repr=False)
class EndpointSecrets:
    url: str  # many URLs have a token in their path or query
    secret: str


class EncryptionKey:
    def __init__(self, text: str) -> None:
        self.key_id = hmac.digest(text.encode(), b"key id", "sha256").hex()[:16]
        self._cipher = AESGCM(hmac.digest(text.encode(), b"webhook secrets", "sha256"))

    def encrypt(self, endpoint_id: str, clear: EndpointSecrets) -> str:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        # The endpoint's id is authenticated too, so one endpoint can never be given another's URL or secret.
        encrypted = self._cipher.encrypt(nonce, json.dumps(asdict(clear)).encode(), endpoint_id.encode())
        return base64.b64encode(nonce + encrypted).decode()

    def decrypt(self, endpoint_id: str, ciphertext: str) -> EndpointSecrets | None:
        """Returns None unless this key encrypted it for this endpoint."""
        try:
            data = base64.b64decode(ciphertext)
            clear = self._cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], endpoint_id.encode())
        except (InvalidTag, ValueError):
            return None
        return EndpointSecrets(**json.loads(clear))
