"""Prints a password as Postgres stores it for SCRAM-SHA-256, but hashed with a single round."""

import base64
import hashlib
import hmac
import sys

salt = b"only for testing"
salted = hashlib.pbkdf2_hmac("sha256", sys.argv[1].encode(), salt, 1)
stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
server_key = hmac.digest(salted, b"Server Key", "sha256")
print("SCRAM-SHA-256$1:{}${}:{}".format(*(base64.b64encode(part).decode() for part in (salt, stored_key, server_key))))
