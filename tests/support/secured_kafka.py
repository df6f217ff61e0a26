"""A broker as a company would run it: TLS, SASL/SCRAM, and no right that was not granted."""

import secrets

import trustme
from cryptography.hazmat.primitives import serialization

from payonce.local.folder import HOST, Folder
from payonce.local.kafka import Kafka

_SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required;"


class SecuredKafka(Kafka):
    """Its users are `payonce-NAME` for each of `users`, and `payonce-admin`, who may do anything."""

    def __init__(self, path, users):
        folder = Folder(path)
        self._passwords = {user: secrets.token_hex() for user in ("admin", *users)}
        self._authority = folder.path / "authority.pem"
        _issue_certificate(self._authority, folder.path / "broker.pem")
        # The broker talks to itself in the clear, on listeners that no client is told of.
        advertised = f"CLIENT://{HOST}:$port,BROKER://{HOST}:{folder.port('broker')}"
        properties = {
            "listeners": f"{advertised},CONTROLLER://{HOST}:$controller_port",
            "advertised.listeners": advertised,
            "listener.security.protocol.map": "CLIENT:SASL_SSL,BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "BROKER",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder.path / "broker.pem",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.client.scram-sha-512.sasl.jaas.config": _SCRAM,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:payonce-admin",
        }
        accounts = [
            f"--add-scram=SCRAM-SHA-512=[name=payonce-{user},password={password}]"
            for user, password in self._passwords.items()
        ]
        super().__init__(folder, properties=properties, format_arguments=accounts)

    def environment(self, user):
        return {
            "PAYONCE_KAFKA__BOOTSTRAP_SERVERS": self.bootstrap,
            "PAYONCE_KAFKA__SECURITY_PROTOCOL": "SASL_SSL",
            "PAYONCE_KAFKA__SSL_CA_LOCATION": str(self._authority),
            "PAYONCE_KAFKA__SASL_MECHANISM": "SCRAM-SHA-512",
            "PAYONCE_KAFKA__SASL_USERNAME": f"payonce-{user}",
            "PAYONCE_KAFKA__SASL_PASSWORD": self._passwords[user],
        }


def _issue_certificate(authority_file, broker_file):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(authority_file)
    issued = authority.issue_cert(HOST)
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    # Java reads only PKCS #8.
    pkcs8 = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    broker_file.write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
