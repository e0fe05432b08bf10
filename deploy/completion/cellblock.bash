# Bash completion for cellblock. Commands and options are read from --help, so they match the installed version.

_cellblock() {
    local program=${COMP_WORDS[0]/#\~/$HOME} current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    local path=() word help names
    help=$("$program" --help 2>/dev/null)
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $word =~ ^[a-z-]+$ && $help == *$'\n  '"$word  "* ]] || break
        path+=("$word")
        help=$("$program" "${path[@]}" --help 2>/dev/null)
    done

    if [[ $previous == --tools ]]; then
        names="coding sandboxes state jobs links all"
    elif [[ $current == -* ]]; then
        names="--help $(sed -En 's/^ +(-., )?(--[a-z][a-z-]*).*/\2/p' <<<"$help" | grep -vx -- --help)"
    elif ((${#path[@]} == COMP_CWORD - 1)); then
        names=$(sed -En 's/^  ([a-z][a-z-]*)  .*/\1/p' <<<"$help")
    fi
    # With no match, bash falls back to file names.
    mapfile -t COMPREPLY < <(compgen -W "$names" -- "$current")
}

complete -o default -F _cellblock cellblock
