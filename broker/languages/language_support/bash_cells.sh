# Read by the shell behind a bash context. What would end a script ends the cell, and leaves the variables.
unset HISTFILE PROMPT_COMMAND
set +o history +o histexpand -o errtrace
# A cell is parsed whole, so one that turned this on would do so too late for its own lines.
shopt -s extglob
bind 'set enable-bracketed-paste off' 2>/dev/null

# The prompt marks a cell's end, and start-up files often replace it. They assign only the first entry of this array.
__cellblock_prompt=${__cellblock_prompt:-$PS1}
PROMPT_COMMAND=([9]='PS1=$__cellblock_prompt')
__cellblock_setup=${BASH_SOURCE[0]}
__cellblock_on_exit='{ __cellblock_carry_on $?; } 2>/dev/null'

__cellblock_run_exit_trap() {
    local status=$1
    builtin eval "builtin set -- $(builtin trap -p EXIT)"
    builtin trap "$__cellblock_on_exit" EXIT
    [[ ${3-} != "$__cellblock_on_exit" ]] || return 0
    builtin set +eu
    builtin eval "(builtin exit $status) && :; ${3-}" 2>>"$__cellblock_stderr"
}

# An interactive shell that is interrupted drops whatever it runs, however deep, and returns to its prompt.
__cellblock_leave() {
    __cellblock_run_exit_trap "$1"
    __cellblock_status=$1
    builtin kill -INT $$
    while :; do :; done
}

exit() {
    { local status=${1:-$?}; } 2>/dev/null
    [[ $BASHPID == "$$" ]] || builtin exit "$status"
    __cellblock_leave $((status & 255))
}

__cellblock_failed() {
    [[ $- != *e* || $BASHPID != "$$" ]] || __cellblock_leave "$1"
}

# Every variable but those that bash keeps for itself. compgen leaves out one that has no value yet, as after
# `declare -A table`.
__cellblock_names() {
    {
        builtin compgen -v
        builtin set -f
        IFS=$'\n'
        for __cellblock_line in $(builtin declare -p); do
            if [[ $__cellblock_line =~ ^declare\ -[[:alpha:]]+\ ([[:alnum:]_]+)$ ]]; then
                builtin printf '%s\n' "${BASH_REMATCH[1]}"
            fi
        done
    } | while IFS= builtin read -r __cellblock_name; do
        case $__cellblock_name in
        BASH | BASHOPTS | BASHPID | BASH_ALIASES | BASH_ARGC | BASH_ARGV | BASH_ARGV0 | BASH_CMDS | BASH_COMMAND) ;;
        BASH_LINENO | BASH_MONOSECONDS | BASH_REMATCH | BASH_SOURCE | BASH_SUBSHELL | BASH_VERSINFO | BASH_VERSION) ;;
        BASH_XTRACEFD | EPOCHREALTIME | EPOCHSECONDS | FUNCNAME | HISTCMD | LINENO | PIPESTATUS | RANDOM | SRANDOM) ;;
        _ | __cellblock_name) ;;
        *) builtin printf '%s\n' "$__cellblock_name" ;;
        esac
    done
}

# Functions that were cut short still have their locals. Removing each in turn ends with the global beneath them.
__cellblock_describe() {
    for _ in {1..64}; do
        builtin declare -p "$1" >/dev/null || break
        builtin printf 'builtin unset -v %s\n' "$1"
        builtin declare -p "$1"
        [[ ! -R $1 ]] && builtin unset -v "$1" || break
    done
}

# Under `set -e`, a failed expansion ends the shell with no trap but EXIT. A new shell then takes over this process.
__cellblock_carry_on() {
    builtin set +eux
    __cellblock_status=$1
    {
        __cellblock_names | while IFS= builtin read -r __cellblock_name; do
            __cellblock_describe "$__cellblock_name"
        done
        builtin shopt -p
        builtin declare -f
        builtin alias -p
        builtin printf 'builtin source %q\n' "$__cellblock_setup"
    } >|"$__cellblock_folder/state"
    builtin exec "$BASH" --rcfile "$__cellblock_folder/state" </dev/tty >/dev/tty 2>&1
}

# For a save: pairs of a name and the command that makes it, each ended by NUL. Options come before the functions that
# need them to be parsed. It is a subshell, so that nothing here changes the cells' variables or traces itself.
__cellblock_list() (
    { builtin trap - ERR EXIT; builtin set +euxv; } 2>/dev/null
    builtin printf 'options\0'
    builtin shopt -p
    builtin shopt -po allexport noclobber noglob pipefail
    builtin printf '\0folder\0builtin cd -- %q\0umask\0' "$PWD"
    builtin umask -p
    __cellblock_names | while IFS= builtin read -r __cellblock_name; do
        case $__cellblock_name in
        DIRSTACK | GROUPS | IFS | PWD | SECONDS | SHELLOPTS | __cellblock_*) ;;
        *)
            builtin printf '\0-v %s\0builtin unset -v %s\n' "$__cellblock_name" "$__cellblock_name"
            builtin declare -p "$__cellblock_name"
            ;;
        esac
    done
    builtin printf '\0IFS\0'
    builtin declare -p IFS 2>/dev/null
    builtin compgen -A function | while IFS= builtin read -r __cellblock_name; do
        builtin printf '\0-f %s\0' "$__cellblock_name"
        builtin declare -fp "$__cellblock_name"
    done
    builtin printf '\0aliases\0'
    builtin alias -p
)

__cellblock_report() {
    builtin printf '%s:%s;\n' "$1" "${__cellblock_status:-$?}" >/dev/tty
    __cellblock_status=
    builtin set +eum
    builtin trap '{ __cellblock_failed $?; } 2>/dev/null' ERR
    builtin trap "$__cellblock_on_exit" EXIT
}
