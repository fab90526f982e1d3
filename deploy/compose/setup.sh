#!/bin/sh
# Fills the secrets volumes of compose.yaml, and keeps the secrets that they have.
set -eu
cd /secrets

# secret NAME SERVICE [OTHER_SERVICE]
secret() {
    [ -s "$2/$1" ] || od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$2/$1"
    [ $# = 2 ] || cp "$2/$1" "$3/$1"
}

secret superuser-password postgres
secret source-password postgres server
secret replica-password postgres apply
secret admin-token server
secret apply-token server apply
# What a superuser has to run once, so that the capture's own role need not be one.
tailrace postgres-setup --user tailrace >postgres/tailrace-setup.sql
