#!/bin/sh
# Writes random secrets to .env in this directory, unless it exists. They are hex, so they need no escaping in URLs.
set -eu
file="$(dirname "$0")/.env"
[ ! -e "$file" ] || exit 0
umask 077
for name in BLOCKX_TOKEN RABBITMQ_PASSWORD REDIS_PASSWORD MINIO_PASSWORD GRAFANA_PASSWORD; do
    echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"
done >"$file"
