# Runs the script on descriptor 3, less any byte order mark and CRLF line ends, which bash would take for commands.
IFS= read -r -n 4096 first_line </dev/fd/3
case $first_line in
$'\xef\xbb\xbf'* | *$'\r') exec 3< <(LC_ALL=C sed -e $'1s/^\xef\xbb\xbf//' -e $'s/\r$//' /dev/fd/3) ;;
esac
exec bash /dev/fd/3
