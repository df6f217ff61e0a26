"""Encrypts an endpoint's signing secret, so that it can go on the directory's topic. No I/O."""

import base64
import hmac
import secrets

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12


class EncryptionKey:
    def __init__(self, text: str) -> None:
        self.key_id = hmac.digest(text.encode(), b"key id", "sha256").hex()[:16]
        self._cipher = AESGCM(hmac.digest(text.encode(), b"webhook secrets", "sha256"))

    def encrypt(self, endpoint_id: str, secret: str) -> str:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        # The endpoint's id is authenticated too, so one endpoint can never be given another's secret.
        encrypted = self._cipher.encrypt(nonce, secret.encode(), endpoint_id.encode())
        return base64.b64encode(nonce + encrypted).decode()

    def decrypt(self, endpoint_id: str, encrypted_secret: str) -> str | None:
        """Returns None unless this key encrypted it for this endpoint."""
        try:
            data = base64.b64decode(encrypted_secret)
            secret = self._cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], endpoint_id.encode())
        except (InvalidTag, ValueError):
            return None
        return secret.decode()
