"""Makes the packaged Python trust the machine's certificates, among which is the site's own authority."""

import os

for bundle in (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
):
    if os.path.exists(bundle):
        os.environ.setdefault("SSL_CERT_FILE", bundle)
