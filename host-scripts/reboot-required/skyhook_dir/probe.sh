#!/bin/bash
# Exits 0 if the host needs no reboot, 100 if it asks for one, and 1 if that cannot be told.
set -u
readonly wants_reboot=100

if [[ -z ${SENTINEL_COMMAND:-} ]]; then
    sentinel=${SENTINEL_FILE:-/var/run/reboot-required}
    [[ -e $sentinel ]] || exit 0
    echo "$sentinel asks for a reboot"
    exit "$wants_reboot"
fi

bash -c "$SENTINEL_COMMAND"
status=$?
case $status in
    0) echo "SENTINEL_COMMAND asks for a reboot" && exit "$wants_reboot" ;;
    1) exit 0 ;;
    *) echo "SENTINEL_COMMAND exited $status; it must exit 0 for a reboot, or 1 for none" >&2 && exit 1 ;;
esac
