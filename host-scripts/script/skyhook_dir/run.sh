#!/bin/bash
# Runs the configMap's script that $1 names. For a clean script it starts no other process.

# Editors on Windows leave a byte order mark and CRLF line ends, which shells take for part of a command.
# Files are mended in place, and all of them, because scripts source each other.
mend_scripts() {
    local LC_ALL=C file text
    for file in "$SKYHOOK_DIR"/configmaps/*.sh; do
        [[ -f $file ]] || continue
        IFS= read -r -d '' text <"$file"
        if [[ $text == $'\xef\xbb\xbf'* || $text == *$'\r\n'* || $text == *$'\r' ]]; then
            LC_ALL=C sed -i -e $'1s/^\xef\xbb\xbf//' -e $'s/\r$//' "$file" || exit
        fi
    done
}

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

mend_scripts
choose_command "$1"
exec "${_nodewright_command[@]}"
