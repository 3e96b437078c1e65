#!/bin/bash
# Loads kernel modules now and at every boot, with their parameters, and keeps others out.

# shellcheck source=host-scripts/_lib/package.sh
source "$STEP_ROOT/package.sh"
# shellcheck source=host-scripts/_lib/owned-files.sh
source "$STEP_ROOT/owned-files.sh"

MODULES=()
BLOCKED=()
declare -A PARAMETERS=()
# What goes in modprobe.d, which the initramfs has a copy of.
RULES=()

load() {
    local name rest
    allow_keys load blacklist
    while read -r name rest; do
        name=$(module_name "$name")
        MODULES+=("$name")
        PARAMETERS[$name]=$rest
        [[ -z $rest ]] || RULES+=("options $name $rest")
    done < <(config_lines "$CONFIG/load")
    while read -r name; do
        name=$(module_name "$name")
        [[ -z ${PARAMETERS[$name]+set} ]] || fail "$name is in both 'load' and 'blacklist'"
        BLOCKED+=("$name")
        # `blacklist` alone still lets it load by name, or as a dependency.
        RULES+=("blacklist $name" "install $name /bin/false")
    done < <(config_lines "$CONFIG/blacklist")
    ((${#MODULES[@]} == 0)) || want_text "/etc/modules-load.d/$NAME.conf" "$(banner)" "${MODULES[@]}"
    ((${#RULES[@]} == 0)) || want_text "/etc/modprobe.d/$NAME.conf" "$(banner)" "${RULES[@]}"
}

module_name() {
    [[ $1 =~ ^[[:alnum:]][[:alnum:]_-]*$ ]] || fail "'$1' is not a module's name"
    echo "${1//-/_}"
}

# A module that is built into the kernel may have no folder in /sys.
is_loaded() {
    [[ -d /sys/module/$1 || $(modprobe --show-depends "$1" 2>/dev/null) == builtin* ]]
}

unload() {
    [[ -d /sys/module/$1 ]] || return 0
    if modprobe --remove "$1"; then echo "unloaded $1"; else echo "$1 stays loaded until the next boot"; fi
}

refresh_initramfs() {
    [[ $(recorded initramfs) != "${RULES[*]}" ]] || return 0
    # Until it is done the copy is unknown, so that a retry or an uninstall does it again.
    record initramfs unknown
    if has update-initramfs; then
        flock /run/nodewright-boot.lock update-initramfs -u -k all
    elif has dracut; then
        flock /run/nodewright-boot.lock dracut --force --regenerate-all
    fi
    if ((${#RULES[@]})); then record initramfs "${RULES[*]}"; else rm "$RECORDS/initramfs"; fi
}

converge() {
    local name entry
    for name in "${MODULES[@]}" "${BLOCKED[@]}"; do
        has modprobe || fail "this host has no modprobe; install kmod"
    done
    for name in "${MODULES[@]}"; do
        modprobe --dry-run --ignore-install "$name" || fail "kernel $(uname -r) has no module $name"
    done
    write_files
    for entry in "$RECORDS"/loaded/*; do
        [[ -z ${PARAMETERS[${entry##*/}]+set} ]] || continue
        unload "${entry##*/}"
        rm "$entry"
    done
    for name in "${BLOCKED[@]}"; do
        unload "$name"
    done
    for name in "${MODULES[@]}"; do
        ! is_loaded "$name" || continue
        record "loaded/$name" yes
        modprobe "$name" || fail "$name did not load; see dmesg"
        echo "loaded $name"
    done
    refresh_initramfs
}

check() {
    local name
    check_files
    for name in "${MODULES[@]}"; do
        is_loaded "$name" || fail "$name is not loaded"
    done
}

# What only a reboot can promise, for modules that were in use.
check_in_effect() {
    local name pairs pair file live
    for name in "${BLOCKED[@]}"; do
        [[ ! -d /sys/module/$name ]] || fail "$name is blacklisted, but loaded"
    done
    for name in "${MODULES[@]}"; do
        read -ra pairs <<<"${PARAMETERS[$name]}"
        for pair in "${pairs[@]}"; do
            file=/sys/module/$name/parameters/${pair%%=*}
            # Modules print other kinds of value in their own ways, or not at all.
            live=$(cat "$file" 2>/dev/null) || continue
            [[ "${pair#*=} $live" =~ ^([0-9]+|[YN])\ ([0-9]+|[YN])$ ]] || continue
            [[ $(tr YN 10 <<<"$live") == "$(tr YN 10 <<<"${pair#*=}")" ]] || fail "$name has ${pair%%=*}=$live, not $pair"
        done
    done
}

run_mode "$1"
