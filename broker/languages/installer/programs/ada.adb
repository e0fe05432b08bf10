with Ada.Integer_Text_IO; use Ada.Integer_Text_IO;

procedure Main is
   N : Integer;
begin
   Get (N);
   Put (N * N + 1, Width => 0);
end Main;
