#!/bin/bash
# Adds arguments to the kernel's command line, through grubby or GRUB's drop-in folder.

# shellcheck source=host-scripts/_lib/package.sh
source "$STEP_ROOT/package.sh"
# shellcheck source=host-scripts/_lib/owned-files.sh
source "$STEP_ROOT/owned-files.sh"

ARGUMENTS=()

load() {
    local argument
    allow_keys arguments
    read -ra ARGUMENTS <<<"$(config_lines "$CONFIG/arguments" | tr '\n' ' ')"
    for argument in "${ARGUMENTS[@]}"; do
        # Two shells and GRUB read these, and a mistake leaves a host that does not boot.
        [[ $argument =~ ^[[:alnum:]_][[:alnum:]_.,:=/@+^!%-]*$ ]] ||
            fail "'$argument' has a character that is not safe in a boot loader's configuration"
    done
    if ! has grubby && ((${#ARGUMENTS[@]})); then
        has update-grub || fail "this host has neither grubby nor update-grub"
        want_text "/etc/default/grub.d/99-$NAME.cfg" "$(banner)" \
            "GRUB_CMDLINE_LINUX=\"\$GRUB_CMDLINE_LINUX ${ARGUMENTS[*]}\""
    fi
}

# The command line that the next boot will have.
next_boot() {
    if has grubby; then
        grubby --info=DEFAULT | sed -n 's/^args="\(.*\)"$/\1/p'
    else
        sed -En '/^[[:space:]]*linux(efi|16)?[[:space:]]/{s/[[:space:]]+/ /g;p;q}' /boot/grub/grub.cfg
    fi
}

# Prints the wanted arguments that a command line lacks.
missing_from() {
    local argument
    for argument in "${ARGUMENTS[@]}"; do
        [[ " $1 " == *" $argument "* ]] || printf '%s ' "$argument"
    done
}

# grubby replaces an argument of the same name, so those are recorded and put back.
converge_grubby() {
    local present old new displaced=()
    if [[ -f $RECORDS/added ]]; then
        grubby --update-kernel=ALL --remove-args="$(recorded added)"
        [[ -z $(recorded displaced) ]] || grubby --update-kernel=ALL --args="$(recorded displaced)"
        rm "$RECORDS/added"
    fi
    rm -f "$RECORDS/displaced"
    ((${#ARGUMENTS[@]})) || return 0
    read -ra present <<<"$(next_boot)"
    for old in "${present[@]}"; do
        for new in "${ARGUMENTS[@]}"; do
            [[ ${old%%=*} == "${new%%=*}" ]] || continue
            displaced+=("$old")
            break
        done
    done
    record displaced "${displaced[*]}"
    record added "${ARGUMENTS[*]}"
    grubby --update-kernel=ALL --args="${ARGUMENTS[*]}"
}

converge_grub() {
    ((${#ARGUMENTS[@]})) || [[ -f $RECORDS/added ]] || return 0
    # Until update-grub has succeeded, so that a retry or an uninstall runs it again.
    record added unknown
    write_files
    update-grub
    if ((${#ARGUMENTS[@]})); then record added "${ARGUMENTS[*]}"; else rm "$RECORDS/added"; fi
}

converge() {
    # Packages run in parallel, and there is one boot configuration.
    exec 9>/run/nodewright-boot.lock
    flock 9
    if [[ -f $RECORDS/added && $(recorded added) == "${ARGUMENTS[*]}" && -z $(missing_from "$(next_boot)") ]]; then
        write_files
    elif has grubby; then
        converge_grubby
    else
        converge_grub
    fi
}

check() {
    local missing
    ((${#ARGUMENTS[@]})) || return 0
    check_files
    missing=$(missing_from "$(next_boot)")
    [[ -z $missing ]] || fail "the boot loader's entry lacks: $missing"
}

check_in_effect() {
    local missing
    missing=$(missing_from "$(</proc/cmdline)")
    [[ -z $missing ]] || fail "the running kernel was started without: $missing"
}

run_mode "$1"
