#!/bin/sh
# Builds nested.c and becomes it.
set -eu
program=$(mktemp)
gcc -O2 -fomit-frame-pointer -o "$program" "$(dirname "$0")/nested.c"
exec "$program"
