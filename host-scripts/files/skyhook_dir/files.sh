#!/bin/bash
# Puts the configMap's files on the host, as files.conf says.

# shellcheck source=host-scripts/_lib/package.sh
source "$STEP_ROOT/package.sh"
# shellcheck source=host-scripts/_lib/owned-files.sh
source "$STEP_ROOT/owned-files.sh"

load() {
    local key path mode owner extra
    # Taken for an empty list, it would remove every file.
    [[ -f $CONFIG/files.conf ]] || fail "the configMap has no key 'files.conf'"
    # shellcheck disable=SC2162 # A backslash escapes a space in a path.
    while read key path mode owner extra; do
        [[ -z $extra ]] || fail "files.conf: the line for '$key' is not 'KEY PATH [MODE [USER[:GROUP]]]'"
        [[ $key != */* && -f $CONFIG/$key ]] || fail "files.conf: the configMap has no key '$key'"
        [[ $path == /* && $path != */ && $path/ != */../* && $path/ != */./* && $path != *//* ]] ||
            fail "files.conf: '$path' is not a file's absolute path, free of '.', '..' and '//'"
        [[ ${mode:=644} =~ ^0?[0-7]{3,4}$ ]] || fail "files.conf: mode '$mode' of $path is not octal, like 0644"
        owner=$(numeric_owner "${owner:-0:0}")
        want_file "$path" "$CONFIG/$key" "$(printf %o "0$mode")" "$owner"
    done < <(config_lines "$CONFIG/files.conf")
}

# Without a group, the user's own.
numeric_owner() {
    local user=${1%%:*} group
    if [[ $1 == *:* ]]; then group=${1#*:}; else group=$(id -g -- "$user" 2>/dev/null) || group=$user; fi
    [[ $user =~ ^[0-9]+$ ]] || user=$(id -u -- "$user" 2>/dev/null) || fail "files.conf: this host has no user '${1%%:*}'"
    [[ $group =~ ^[0-9]+$ ]] || group=$(getent group -- "$group" | cut -d: -f3) ||
        fail "files.conf: this host has no group '${1#*:}'"
    echo "$((10#$user)):$((10#$group))"
}

converge() {
    write_files
}

check() {
    check_files
}

run_mode "$1"
