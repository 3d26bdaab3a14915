"""Prints a token five times a second for three minutes: signer.py PACKAGES REGION."""

import importlib
import sys
import time

packages, region = sys.argv[1:]
sys.path.insert(0, packages)
signer = importlib.import_module("aws_msk_iam_sasl_signer.MSKAuthTokenProvider")

for _ in range(900):
    token, _expiry = signer.generate_auth_token(region)
    print(token, flush=True)
    time.sleep(0.2)
