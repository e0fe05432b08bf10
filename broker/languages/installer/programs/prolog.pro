main :-
    read_line_to_string(user_input, Line),
    number_string(N, Line),
    M is N * N + 1,
    writeln(M).
