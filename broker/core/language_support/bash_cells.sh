# Read once by the shell behind a bash context. `exit` and `set -e` end the cell, and leave the shell and its variables.
unset HISTFILE PROMPT_COMMAND
set +o history +o histexpand +o monitor -o errtrace

# The prompt marks a cell's end, and start-up files often replace it. They assign only the first entry of this array.
__cellblock_prompt=$PS1
PROMPT_COMMAND=([9]='PS1=$__cellblock_prompt')

# An interactive shell that is interrupted drops whatever it runs, however deep, and returns to its prompt.
__cellblock_leave() {
    __cellblock_status=$1
    kill -INT $$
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

__cellblock_report() {
    builtin printf '%s:%s;\n' "$1" "${__cellblock_status:-$?}" >/dev/tty
    __cellblock_status=
    # Together these make an unset variable fatal to the shell, so they last for one cell.
    set +eu
}

trap '{ __cellblock_failed $?; } 2>/dev/null' ERR
