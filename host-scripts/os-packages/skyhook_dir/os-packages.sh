#!/bin/bash
# Installs the distribution's packages with apt or dnf, and removes only those that it installed.

# shellcheck source=host-scripts/_lib/package.sh
source "$STEP_ROOT/package.sh"

# needrestart would restart the container runtime under running pods.
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
# New hosts run unattended upgrades at boot, which hold the lock for minutes.
APT=(apt-get --yes --quiet -o DPkg::Lock::Timeout=900 -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold)
NAMES=()
declare -A VERSIONS=()

load() {
    local words word
    allow_keys packages
    has apt-get || has dnf || fail "this host has neither apt-get nor dnf"
    read -ra words <<<"$(config_lines "$CONFIG/packages" | tr '\n' ' ')"
    for word in "${words[@]}"; do
        # To apt, a final `-` means "remove".
        [[ $word =~ ^([[:alnum:]][[:alnum:]_.+:-]*)(=([[:alnum:]][[:alnum:]_.+:~^*-]*))?$ && ${word%%=*} != *- ]] ||
            fail "'$word' is not 'name' or 'name=version'"
        NAMES+=("${BASH_REMATCH[1]}")
        VERSIONS[${BASH_REMATCH[1]}]=${BASH_REMATCH[3]}
    done
}

# Prints each way to write each installed version.
installed_versions() {
    if has apt-get; then
        # shellcheck disable=SC2016 # The fields are dpkg's.
        dpkg-query --show --showformat '${db:Status-Status} ${Version}\n' "$1" 2>/dev/null | sed -n 's/^installed //p' || true
    elif rpm --quiet --query "$1"; then
        rpm --query --queryformat '%{VERSION}\n%{VERSION}-%{RELEASE}\n%{EPOCHNUM}:%{VERSION}-%{RELEASE}\n' "$1"
    fi
}

is_satisfied() {
    local version
    while read -r version; do
        # shellcheck disable=SC2053 # A version may end in `*`.
        [[ $version != ${VERSIONS[$1]:-*} ]] || return 0
    done < <(installed_versions "$1")
    return 1
}

install_packages() {
    local name specs=() separator=-
    ! has apt-get || separator='='
    for name; do
        [[ -n $(installed_versions "$name") ]] || record "installed/$name" yes
        specs+=("$name${VERSIONS[$name]:+$separator${VERSIONS[$name]}}")
    done
    if has apt-get; then
        # Finishes what a power cut interrupted. If dpkg is merely busy, apt waits for it below.
        [[ -z $(dpkg --audit) ]] || dpkg --force-confdef --force-confold --configure --pending || true
        "${APT[@]}" update || echo "some package lists could not be updated; going on with what there is"
        "${APT[@]}" install --no-install-recommends --no-remove --allow-downgrades "${specs[@]}"
    else
        dnf --assumeyes --setopt=install_weak_deps=False install "${specs[@]}"
    fi
}

# Both managers would also remove whatever has come to depend on a package, so that is tested first.
remove_if_unneeded() {
    if has apt-get; then
        dpkg --no-act --remove "$@" &>/dev/null || return 1
        "${APT[@]}" remove "$@" || fail "could not remove $*"
    else
        rpm --erase --test "$@" &>/dev/null || return 1
        dnf --assumeyes --setopt=clean_requirements_on_remove=False remove "$@" || fail "could not remove $*"
    fi
}

converge() {
    local entry name unwanted=() present=() missing=()
    exec 9>/run/nodewright-os-packages.lock
    flock 9
    for entry in "$RECORDS"/installed/*; do
        name=${entry##*/}
        [[ -z ${VERSIONS[$name]+set} ]] || continue
        unwanted+=("$entry")
        [[ -z $(installed_versions "$name") ]] || present+=("$name")
    done
    # A daemon that a package starts must not inherit the lock.
    if ((${#present[@]})) && ! remove_if_unneeded "${present[@]}" 9>&-; then
        for name in "${present[@]}"; do
            remove_if_unneeded "$name" 9>&- || echo "$name stays: other packages need it"
        done
    fi
    rm -f "${unwanted[@]}"
    for name in "${NAMES[@]}"; do
        is_satisfied "$name" || missing+=("$name")
    done
    ((${#missing[@]} == 0)) || install_packages "${missing[@]}" 9>&-
}

check() {
    local name
    for name in "${NAMES[@]}"; do
        is_satisfied "$name" ||
            fail "$name${VERSIONS[$name]:+=${VERSIONS[$name]}} is not installed; for a virtual package, name the real one"
    done
}

run_mode "$1"
