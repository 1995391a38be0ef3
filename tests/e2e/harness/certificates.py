"""Certificates for the tests' own servers."""

import subprocess

from harness.waiting import PATIENCE_SECONDS


def openssl(*arguments):
    subprocess.run(["openssl", *arguments], check=True, capture_output=True, timeout=PATIENCE_SECONDS)


def make_certificate(folder, name, *extensions, issuer=None, algorithm="ec", key_option=None):
    key_option = "ec_paramgen_curve:P-256" if algorithm == "ec" else key_option
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    openssl(
        *("req", "-x509", "-noenc", "-days", "2", "-subj", f"/CN={name}", "-out", certificate, "-keyout", key),
        *("-newkey", algorithm, *(("-pkeyopt", key_option) if key_option else ())),
        *(("-CA", folder / f"{issuer}.crt", "-CAkey", folder / f"{issuer}.key") if issuer else ()),
        *(word for extension in extensions for word in ("-addext", extension)),
    )
