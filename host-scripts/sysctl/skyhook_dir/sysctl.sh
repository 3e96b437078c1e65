#!/bin/bash
# Sets kernel parameters now and at every boot.

# shellcheck source=host-scripts/_lib/package.sh
source "$STEP_ROOT/package.sh"
# shellcheck source=host-scripts/_lib/owned-files.sh
source "$STEP_ROOT/owned-files.sh"

# Keys are kept as their paths under /proc/sys, with `|` for `/` so that they can name records.
KEYS=()
declare -A VALUES=()

load() {
    local lines line name key
    mapfile -t lines < <(config_lines "$CONFIG"/*)
    for line in "${lines[@]}"; do
        [[ $line =~ ^(-?)([[:alnum:]_][^=[:space:]\|]*)[[:space:]]*=[[:space:]]*(.*)$ ]] ||
            fail "'$line' is not of the form 'name = value'"
        local optional=${BASH_REMATCH[1]} value=${BASH_REMATCH[3]}
        name=${BASH_REMATCH[2]}
        # As in sysctl.d(5): if the first separator is a dot, then a slash stands for a dot in a name.
        if [[ $name =~ ^[^./]*\. ]]; then key=$(tr ./ '|.' <<<"$name"); else key=${name//\//|}; fi
        if [[ $key == *..* || ! -f $(proc_file "$key") ]]; then
            [[ -n $optional ]] || fail "this kernel has no parameter $name; load its module first, or write '-$name'"
            continue
        fi
        [[ -n ${VALUES[$key]+set} ]] || KEYS+=("$key")
        VALUES[$key]=$value
    done
    # The name sorts after 99-sysctl.conf, which stands for /etc/sysctl.conf.
    want_text "/etc/sysctl.d/99-z-$NAME.conf" "$(banner)" "${lines[@]}"
}

proc_file() {
    echo "/proc/sys/${1//|//}"
}

# Some parameters, such as vm.drop_caches, can only be written.
live_value() {
    tr -s '\t' ' ' 2>/dev/null <"$(proc_file "$1")" || true
}

converge() {
    local entry key
    for entry in "$RECORDS"/before/*; do
        key=${entry##*/}
        [[ -z ${VALUES[$key]+set} ]] || continue
        if [[ $(live_value "$key") != "$(<"$entry")" ]] && ! cat "$entry" >"$(proc_file "$key")"; then
            echo "${key//|/.} cannot be set back, and keeps its value until the next boot"
        fi
        rm -f "$RECORDS/after/$key" "$entry"
    done
    for key in "${KEYS[@]}"; do
        [[ -f $RECORDS/before/$key ]] || record "before/$key" "$(live_value "$key")"
        if [[ $(live_value "$key") != "${VALUES[$key]}" ]]; then
            printf '%s\n' "${VALUES[$key]}" >"$(proc_file "$key")" ||
                fail "the kernel refused ${key//|/.} = ${VALUES[$key]}"
            echo "set ${key//|/.} = ${VALUES[$key]}"
        fi
        # The kernel has its own spelling (16 for 0x10), and that is what a check will read.
        record "after/$key" "$(live_value "$key")"
    done
    # Last, so that a value which the kernel refuses is not kept for the next boot.
    write_files
}

check() {
    local key
    check_files
    for key in "${KEYS[@]}"; do
        # An optional parameter may have appeared since, and is then set at the next boot.
        [[ -f $RECORDS/after/$key ]] || continue
        [[ $(live_value "$key") == "$(recorded "after/$key")" ]] ||
            fail "${key//|/.} is '$(live_value "$key")', not '${VALUES[$key]}'; something else sets it too"
    done
}

run_mode "$1"
