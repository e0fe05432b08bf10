module square;
  integer n, count;
  initial begin
    count = $fscanf(32'h8000_0000, "%d", n);
    $display("%0d", n * n + 1);
  end
endmodule
