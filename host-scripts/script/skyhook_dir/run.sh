#!/bin/bash
# Runs the configMap's script that $1 names. It starts no other process.

# Function-local names, so that no variable of the package's `env` is overwritten.
choose_command() {
    local script=$SKYHOOK_DIR/configmaps/$1
    [[ -f $script ]] || script=$SKYHOOK_DIR/configmaps/${1/#upgrade/apply}
    [[ -f $script ]] || exit 0

    # Read as the kernel would, which spares the file an execute bit.
    local interpreter=$BASH argument='' line
    IFS= read -r line <"$script"
    if [[ $line == '#!'* ]]; then
        read -r interpreter argument <<<"${line:2}"
        if ! command -v "$interpreter" >/dev/null; then
            echo "${script##*/} asks for the interpreter '$interpreter', which this host does not have" >&2
            exit 127
        fi
    fi
    _nodewright_command=("$interpreter" ${argument:+"$argument"} "$script")
}

choose_command "$1"
exec "${_nodewright_command[@]}"
