"""A temporary certificate authority (CA), and a server certificate for the loopback address."""

from __future__ import annotations

import shutil
import ssl
import subprocess
from pathlib import Path

from stack.network import HOST
from stack.programs import get_program_path


class Certificates:
    """Clients trust `ca_certificate`, for example through `SSL_CERT_FILE`. Servers use `certificate` and `key`."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.ca_certificate = directory / "authority.pem"
        # MinIO requires these two file names.
        self.certificate = directory / "public.crt"
        self.key = directory / "private.key"
        (directory / "openssl.cnf").write_text("[req]\ndistinguished_name = name\n[name]\n")
        ca_key = directory / "authority.key"
        self._issue_certificate(
            "BlockX local authority",
            self.ca_certificate,
            ca_key,
            ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"],
        )
        self._issue_certificate(
            "localhost",
            self.certificate,
            self.key,
            [f"subjectAltName=DNS:localhost,IP:{HOST}", "extendedKeyUsage=serverAuth"],
            *("-CA", self.ca_certificate, "-CAkey", ca_key),
        )

    def _issue_certificate(
        self, common_name: str, certificate: Path, key: Path, extensions: list[str], *signer_options: str | Path
    ) -> None:
        command: list[str | Path] = [shutil.which("openssl") or get_program_path("openssl"), "req", "-x509", "-nodes"]
        command += ["-config", self.directory / "openssl.cnf", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-days", "30", "-subj", f"/CN={common_name}", "-out", certificate, "-keyout", key, *signer_options]
        for extension in extensions:
            command += ["-addext", extension]
        subprocess.run(command, check=True, capture_output=True)

    def create_client_context(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca_certificate)

    def create_server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        return context
