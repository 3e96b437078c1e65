# shellcheck shell=bash
# Files that a package puts on the host, and what was there before. Needs package.sh.
#
# A package calls `want_file` for each, then `write_files` or `check_files`. A file that it owned and no longer
# wants goes back to its original.

declare -A WANTED_SOURCE=() WANTED_MODE=() WANTED_OWNER=()

# want_file PATH SOURCE [MODE [UID:GID]]
want_file() {
    [[ -z ${WANTED_SOURCE[$1]:-} ]] || fail "$1 is listed twice"
    [[ ! -d $1 ]] || fail "$1 is a folder; give the file's full path"
    WANTED_SOURCE[$1]=$2
    WANTED_MODE[$1]=${3:-644}
    WANTED_OWNER[$1]=${4:-0:0}
}

# want_text PATH LINE...
want_text() {
    local source=$SKYHOOK_DIR/rendered/${#WANTED_SOURCE[@]}
    mkdir -p "${source%/*}"
    printf '%s\n' "${@:2}" >"$source"
    want_file "$1" "$source"
}

banner() {
    echo "# Written by NodeWright $RESOURCE, package $KEY. Edits here are overwritten."
}

file_is_current() {
    [[ -f $1 && ! -L $1 && $(stat -c '%a %u:%g' "$1") == "${WANTED_MODE[$1]} ${WANTED_OWNER[$1]}" ]] &&
        [[ $(sha256sum <"$1") == "$(sha256sum <"${WANTED_SOURCE[$1]}")" ]]
}

check_files() {
    local path
    for path in "${!WANTED_SOURCE[@]}"; do
        file_is_current "$path" || fail "$path is missing, or differs in content, mode or owner"
    done
}

write_files() {
    local entry path
    for entry in "$RECORDS"/files/*; do
        path=$(<"$entry/path")
        [[ -n ${WANTED_SOURCE[$path]:-} ]] || restore_file "$path" "$entry"
    done
    for path in "${!WANTED_SOURCE[@]}"; do
        keep_original "$path"
        file_is_current "$path" || write_file "$path"
    done
    remove_empty_folders
}

keep_original() {
    local entry staged=$RECORDS/.staged
    entry=$RECORDS/files/$(sha256sum <<<"$1" | cut -c1-32)
    [[ ! -d $entry ]] || return 0
    rm -rf "$staged"
    (umask 077 && mkdir -p "$staged" "$RECORDS/files")
    printf '%s\n' "$1" >"$staged/path"
    if [[ -e $1 || -L $1 ]]; then
        cp -a "$1" "$staged/original"
    fi
    find "$staged" ! -type l -exec sync {} +
    mv "$staged" "$entry"
    sync "$RECORDS/files"
}

write_file() {
    local folder=${1%/*} staged=${1%/*}/.nodewright-$KEY.new
    while [[ -n $folder && ! -d $folder ]]; do
        record "folders/$(sha256sum <<<"$folder" | cut -c1-32)" "$folder"
        folder=${folder%/*}
    done
    mkdir -p "${1%/*}/"
    rm -f "$staged"
    (umask 077 && cat "${WANTED_SOURCE[$1]}" >"$staged")
    chown "${WANTED_OWNER[$1]}" "$staged"
    chmod "${WANTED_MODE[$1]}" "$staged"
    sync "$staged"
    mv -fT "$staged" "$1"
    ! has restorecon || restorecon "$1" || true
    echo "wrote $1"
}

restore_file() {
    local staged=${1%/*}/.nodewright-$KEY.new
    if [[ -e $2/original || -L $2/original ]]; then
        mkdir -p "${1%/*}/"
        rm -f "$staged"
        cp -a "$2/original" "$staged"
        mv -fT "$staged" "$1"
        sync -f "${1%/*}/"
        echo "restored $1"
    else
        rm -f "$1"
        echo "removed $1"
    fi
    # In one move: a record that has lost only its original would mean "there was no file".
    rm -rf "$RECORDS/.staged"
    mv "$2" "$RECORDS/.staged"
    rm -rf "$RECORDS/.staged"
}

# Folders that we made and no wanted file needs, deepest first. One that others have put files in stays.
remove_empty_folders() {
    local entry folder path
    for entry in "$RECORDS"/folders/*; do
        printf '%s\t%s\n' "$(<"$entry")" "$entry"
    done | sort -r | while IFS=$'\t' read -r folder entry; do
        for path in "${!WANTED_SOURCE[@]}"; do
            [[ $path != "$folder"/* ]] || continue 2
        done
        rmdir "$folder" 2>/dev/null || true
        rm "$entry"
    done
}
