"""Throw-away certificates."""

import subprocess


def make_certificates(folder):
    """The authority ``ca``, ``broker`` and ``pier-2`` signed by it, and the authority ``other``."""
    request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "group:P-256", "-nodes"]
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:false"]
    authority = ["-addext", "keyUsage=keyCertSign"]
    for name, options in {
        "ca": authority,
        "other": authority,
        "broker": [*signed, "-addext", "subjectAltName=IP:127.0.0.1"],
        "pier-2": signed,
    }.items():
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}"]
        subprocess.run([*request, *files, *options], cwd=folder, check=True, capture_output=True)
