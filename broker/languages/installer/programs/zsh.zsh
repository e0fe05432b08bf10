read -r n
print $(( n ** 2 + 1 ))
