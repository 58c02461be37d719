// A chain of DEPTH registers with a common enable; DEPTH = 0 is a wire. The synchronous reset also
// prevents synthesis from mapping the chain to shift-register LUTs.
module fx_pipeline_register #(
    parameter int BITS  = 1,
    parameter int DEPTH = 1
) (
    input  logic            clk,
    input  logic            rst,
    input  logic            enable,
    input  logic [BITS-1:0] d,
    output logic [BITS-1:0] q
);
  for (genvar i = 0; i <= DEPTH; i++) begin : g_delayed
    logic [BITS-1:0] value;
    if (i == 0) begin : g_source
      logic unused;
      assign unused = &{clk, rst, enable};
      assign value  = d;
    end else begin : g_register
      always_ff @(posedge clk) begin
        if (rst) value <= '0;
        else if (enable) value <= g_delayed[i-1].value;
      end
    end
  end
  assign q = g_delayed[DEPTH].value;
endmodule
