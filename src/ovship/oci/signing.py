"""Signs a pushed image with cosign."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, replace

from ovship import progress
from ovship.errors import InputError, OvshipError
from ovship.oci.access import Access
from ovship.oci.credentials import find_credentials
from ovship.oci.reference import Reference


@dataclass(frozen=True)
class Signer:
    program: str
    key: str | None
    """A file or a KMS address. None is Sigstore's keyless flow."""

    @classmethod
    def find(cls, key: str | None) -> "Signer":
        if not (program := shutil.which("cosign")):
            raise OvshipError(
                "--sign needs the program cosign, which is not on PATH", hint="Install cosign 2 or later."
            )
        if key and "://" not in key and not key.startswith("pkcs11:") and not os.path.exists(key):
            # The value is left out: it may be the key itself, given where its file's name belongs.
            raise InputError(
                "--sign-key names no file", hint="Give the path of cosign.key, env://NAME or a KMS address."
            )
        return cls(program, key)

    def sign(self, reference: Reference, digest: str, access: Access) -> None:
        from ovship.oci.tls import private_authorities

        command = [self.program, "sign", "--yes", *([f"--key={self.key}"] if self.key else [])]
        # cosign reads any flag from a variable. That keeps a password off the command line, lets the user's
        # own variables win, and suits releases that lack one of the flags.
        settings = {"COSIGN_TLOG_UPLOAD": "false", "COSIGN_USE_SIGNING_CONFIG": "false"} if self.key else {}
        if access.plain_http:
            settings["COSIGN_ALLOW_HTTP_REGISTRY"] = "true"
        elif authorities := private_authorities(reference.api_host, access.ca_file):
            settings["COSIGN_REGISTRY_CACERT"] = str(authorities[0])
        with suppress(OvshipError):  # the push has just worked without them
            # An identity token comes from a file or a helper, where cosign finds it too.
            if (found := find_credentials(reference)) and not found.is_identity_token:
                settings |= {"COSIGN_REGISTRY_USERNAME": found.username, "COSIGN_REGISTRY_PASSWORD": found.secret}
        image = replace(reference, tag=None, digest=digest)
        progress.note(f"Signing {image}")
        # On a terminal cosign may ask for the key's password, or show a link to log in.
        attended = sys.stdin.isatty() and sys.stderr.isatty()
        done = subprocess.run(
            [*command, str(image)],
            env=settings | dict(os.environ),
            stdin=None if attended else subprocess.DEVNULL,
            stdout=sys.stderr if attended else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode:
            said = (done.stdout or "").strip().rpartition("\n")[2][-400:] or "see above"
            raise OvshipError(
                f"cosign could not sign {image}: {said}",
                hint="The tag was not moved. A key's password goes in COSIGN_PASSWORD.",
            )
