#!/bin/sh
# The agent's profiles stay, even after a purge.
set -e
if [ "$1" = purge ]; then
    rm -f "${DPKG_ROOT:-}/etc/systemd/system/multi-user.target.wants/rperf-agent.service"
fi
if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
