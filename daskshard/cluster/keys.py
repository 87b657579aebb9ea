"""Throw-away TLS keys for one build."""

from __future__ import annotations

import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Security

# `Security.temporary` is valid from this second on, so a node whose clock is behind refuses it.
_CLOCK_SKEW = datetime.timedelta(days=1)
_LIFETIME = datetime.timedelta(days=365)


def temporary_security() -> Security:
    """Return a new key and its self-signed certificate, which all parts of a cluster share."""
    # With RSA, each connection would cost the scheduler more.
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=daskshard")
    now = datetime.datetime.now(datetime.timezone.utc)
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _CLOCK_SKEW,
        not_valid_after=now + _LIFETIME,
    ).sign(key, hashes.SHA256())

    pem = serialization.Encoding.PEM
    public = certificate.public_bytes(pem).decode()
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()
    texts = {"tls_ca_file": public}
    for role in ("client", "scheduler", "worker"):
        texts |= {f"tls_{role}_cert": public, f"tls_{role}_key": private}
    return Security(require_encryption=True, **texts)
