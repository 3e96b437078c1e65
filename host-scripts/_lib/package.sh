# shellcheck shell=bash
# What every declarative built-in starts from: its identity, its records and its configMap.

set -euo pipefail
shopt -s nullglob dotglob
export LC_ALL=C

IFS=_ read -r _ KEY _ <<<"$SKYHOOK_RESOURCE_ID"
RESOURCE=${SKYHOOK_ROOT_DIR##*/}
CONFIG=$SKYHOOK_DIR/configmaps
# What to undo. It is outside $SKYHOOK_DIR, which changes with the version.
RECORDS=$SKYHOOK_ROOT_DIR/.records/$KEY

# Names this package's files in shared folders such as /etc/sysctl.d.
NAME=nodewright-${RESOURCE}_$KEY
if ((${#NAME} > 200)); then
    NAME=${NAME:0:180}-$(sha256sum <<<"$NAME" | cut -c1-16)
fi

fail() {
    echo "$*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# Prints a file without a byte order mark or CRLF line ends, and with a final line end.
clean_text() {
    # shellcheck disable=SC1003 # `$a\` is sed's way to add a missing line end.
    sed -e $'1s/^\xef\xbb\xbf//' -e $'s/\r$//' -e '$a\' "$1"
}

# Prints the files' lines, trimmed, without blank lines and comment lines. A missing file has none.
config_lines() {
    local file
    for file; do
        [[ ! -f $file ]] || clean_text "$file"
    done | sed -E -e 's/^[[:space:]]+|[[:space:]]+$//g' -e '/^([#;]|$)/d'
}

# Fails on a configMap key other than these, which is likely a typing mistake.
allow_keys() {
    local file
    for file in "$CONFIG"/*; do
        [[ " $* " == *" ${file##*/} "* ]] || fail "unknown configMap key '${file##*/}'; this package reads: $*"
    done
}

# record NAME VALUE. It is on disk before the change that it describes, so a power cut loses no original.
record() {
    local path=$RECORDS/$1
    (umask 077 && mkdir -p "${path%/*}")
    printf '%s\n' "$2" >"$RECORDS/.new"
    sync "$RECORDS/.new"
    mv -f "$RECORDS/.new" "$path"
    sync "${path%/*}"
}

recorded() {
    [[ ! -f $RECORDS/$1 ]] || cat "$RECORDS/$1"
}

# Runs a mode. A package defines `load` (parse the configMap), `converge`, `check` and perhaps `check_in_effect`.
# Uninstalling is converging on nothing, so it works even when the configMap does not parse.
run_mode() {
    case $1 in
    config) load; converge ;;
    config-check) load; check ;;
    post-interrupt-check) load; check; check_in_effect ;;
    uninstall) converge ;;
    uninstall-check)
        [[ -d $RECORDS ]] || return 0
        local left
        left=$(find "$RECORDS" ! -type d ! -name .new)
        [[ -z $left ]] || fail "changes are still to be undone: $left"
        rm -rf "$RECORDS"
        rmdir --ignore-fail-on-non-empty "${RECORDS%/*}" 2>/dev/null || true
        ;;
    *) fail "unknown mode '$1'" ;;
    esac
}

check_in_effect() {
    :
}
