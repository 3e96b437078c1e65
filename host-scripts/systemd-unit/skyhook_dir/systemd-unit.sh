#!/bin/bash
# Installs systemd units and drop-ins, and keeps the units that can be enabled running.

# shellcheck source=host-scripts/_lib/package.sh
source "$STEP_ROOT/package.sh"
# shellcheck source=host-scripts/_lib/owned-files.sh
source "$STEP_ROOT/owned-files.sh"

UNIT='[[:alnum:]_][[:alnum:]_.@-]*\.(service|socket|timer|path|mount|automount|swap|target|slice)'
# Units of the configMap that have an [Install] section.
ENABLED=()
# For each unit, the text of its files in the configMap. A change there restarts it.
declare -A TEXT=() DEFINED=()

load() {
    local file key text unit
    for file in "$CONFIG"/*; do
        # A configMap key cannot hold `@` or `/`.
        key=${file##*/}
        key=${key/_at_/@}
        text=$(clean_text "$file")
        if [[ $key =~ ^$UNIT$ ]]; then
            unit=$key
            want_text "/etc/systemd/system/$unit" "$text"
            # A template is not a unit until it has an instance.
            [[ $unit != *@.* ]] || continue
            DEFINED[$unit]=yes
            [[ $'\n'$text != *$'\n[Install]'* ]] || ENABLED+=("$unit")
        elif [[ $key =~ ^($UNIT)\.d\.(.+\.conf)$ ]]; then
            unit=${BASH_REMATCH[1]}
            want_text "/etc/systemd/system/$unit.d/${BASH_REMATCH[3]}" "$text"
        else
            fail "configMap key '${file##*/}' is neither a unit (a.service) nor a drop-in (a.service.d.name.conf)"
        fi
        TEXT[$unit]+=$text
    done
}

property() {
    systemctl show --value --property "$2" "$1"
}

fail_with_log() {
    journalctl --no-pager --output cat --lines 10 --unit "$1" >&2 || true
    fail "$1 $2"
}

converge() {
    local unit entry digest retired=()
    for unit in "${!DEFINED[@]}"; do
        [[ -f $RECORDS/before/$unit ]] ||
            record "before/$unit" "$(property "$unit" UnitFileState) $(property "$unit" ActiveState)"
    done
    # While their files are still there to say how they stop. A unit that ran before us is not ours to stop.
    for entry in "$RECORDS"/before/*; do
        unit=${entry##*/}
        [[ -z ${DEFINED[$unit]:-} ]] || continue
        retired+=("$unit")
        [[ $(property "$unit" LoadState) != not-found ]] || continue
        [[ $(<"$entry") == *' active' ]] || systemctl stop "$unit"
        systemctl --quiet disable "$unit"
    done

    write_files
    systemctl daemon-reload

    for unit in "${retired[@]}"; do
        systemctl reset-failed "$unit" 2>/dev/null || true
        [[ $(recorded "before/$unit") != 'enabled '* ]] || systemctl --quiet enable "$unit"
        [[ $(recorded "before/$unit") != *' active' ]] || systemctl restart "$unit"
        rm -f "$RECORDS/started/$unit" "$RECORDS/before/$unit"
    done
    for unit in "${!DEFINED[@]}"; do
        [[ $(property "$unit" LoadState) == loaded ]] || fail_with_log "$unit" "is not a valid unit"
        digest=$(sha256sum <<<"${TEXT[$unit]}")
        if [[ " ${ENABLED[*]} " == *" $unit "* ]]; then
            systemctl --quiet reenable "$unit"
            [[ $(recorded "started/$unit") == "$digest" ]] && is_running "$unit" && continue
            # Earlier attempts count against the unit's start limit.
            systemctl reset-failed "$unit" 2>/dev/null || true
            systemctl restart "$unit" || fail_with_log "$unit" "did not start"
        elif [[ $(recorded "started/$unit") != "$digest" ]]; then
            systemctl try-restart "$unit" || fail_with_log "$unit" "did not restart"
        fi
        record "started/$unit" "$digest"
    done
}

# A one-shot service that has done its work counts, and so does a unit that its own conditions skip.
is_running() {
    case $(property "$1" ActiveState) in
    active | reloading) ;;
    inactive) [[ $(property "$1" Type) == oneshot || $(property "$1" ConditionResult) == no && -n $(property "$1" ConditionTimestamp) ]] ;;
    *) false ;;
    esac
}

check() {
    local unit
    check_files
    for unit in "${ENABLED[@]}"; do
        systemctl --quiet is-enabled "$unit" || fail "$unit is not enabled"
        # After a reboot it may still be starting; the stage's time-out bounds the wait.
        while [[ -n $(property "$unit" Job) ]]; do sleep 0.2; done
        is_running "$unit" || fail_with_log "$unit" "is $(property "$unit" ActiveState)"
    done
}

run_mode "$1"
