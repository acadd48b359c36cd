#!/bin/sh
# Builds the C file that it is given, and becomes the program.
set -eu
program=$(mktemp -d)/${1%.c}
gcc -O2 -fomit-frame-pointer -o "$program" "$1"
exec "$program"
