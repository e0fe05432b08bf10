# Commands that show their stdin as a rich result. Each takes an optional display id. See bash_displays.py.
__cellblock_display() {
    local file
    file=$(command mktemp -p "$__cellblock_folder") && command cat >|"$file" &&
        builtin printf '\ncellblock-display %s %s %s\n' "$1" "$file" "${2-}" >/dev/tty
}

# Scripts written for bash_kernel test this before they use the commands.
export NOTEBOOK_BASH_KERNEL_CAPABILITIES=image,html,javascript

display() { __cellblock_display image "$@"; }
displayHTML() { __cellblock_display text/html "$@"; }
displayJS() { __cellblock_display text/javascript "$@"; }
