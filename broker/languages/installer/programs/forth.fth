pad 32 stdin read-line throw drop
pad swap evaluate dup * 1+ . cr
