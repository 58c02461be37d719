// Computes PE_COUNT dot products of SIMD_WIDTH terms in LUTs, with a latency of
// 1 + $clog2(PAIR_COUNT) + $clog2(WEIGHT_WIDTH) enabled cycles. Each sum differs from its exact
// value by a constant, which fx_matvec's ACC_INIT subtracts.
//
// This is distributed arithmetic on pairs of inputs. In each bit plane, the bits of a pair's two
// weights select 0, either input or their sum; that costs one LUT per bit, which an adder can
// share. All arithmetic is unsigned: signed inputs are converted to offset binary, and the rows of
// the weights' sign plane are complemented.
module fx_lut_products #(
    parameter int IN_WIDTH      = 2,
    parameter int IN_SIGNED     = 0,
    parameter int WEIGHT_WIDTH  = 2,
    parameter int WEIGHT_SIGNED = 1,
    parameter int SIMD_WIDTH    = 2,
    parameter int PE_COUNT      = 1,
    parameter int OUT_WIDTH     = 8
) (
    input  logic                                        clk,
    input  logic                                        enable,
    input  logic [             SIMD_WIDTH*IN_WIDTH-1:0] x,
    input  logic [PE_COUNT*SIMD_WIDTH*WEIGHT_WIDTH-1:0] weights,
    output logic [              PE_COUNT*OUT_WIDTH-1:0] sums
);
  localparam int PAIR_COUNT = (SIMD_WIDTH + 1) / 2;
  localparam int ROW_WIDTH = IN_WIDTH + 1;
  localparam logic [IN_WIDTH-1:0] SIGN_OFFSET = IN_WIDTH'(IN_SIGNED) << (IN_WIDTH - 1);

  logic [PAIR_COUNT*3*ROW_WIDTH-1:0] pairs;
  for (genvar p = 0; p < PAIR_COUNT; p++) begin : g_pair
    localparam bit UNPAIRED = 2 * p + 1 == SIMD_WIDTH;
    logic [ROW_WIDTH-1:0] even, odd;
    logic [3*ROW_WIDTH-1:0] operands_q;
    assign even = {1'b0, x[2*p*IN_WIDTH+:IN_WIDTH] ^ SIGN_OFFSET};
    assign odd =
        UNPAIRED ? '0 : {1'b0, x[(UNPAIRED ? 0 : 2*p+1)*IN_WIDTH+:IN_WIDTH] ^ SIGN_OFFSET};
    always_ff @(posedge clk) if (enable) operands_q <= {even + odd, odd, even};
    assign pairs[p*3*ROW_WIDTH+:3*ROW_WIDTH] = operands_q;
  end

  for (genvar o = 0; o < PE_COUNT; o++) begin : g_output
    fx_lut_tree #(
        .ROW_WIDTH(ROW_WIDTH), .WEIGHT_WIDTH(WEIGHT_WIDTH), .WEIGHT_SIGNED(WEIGHT_SIGNED),
        .SIMD_WIDTH(SIMD_WIDTH), .OUT_WIDTH(OUT_WIDTH)
    ) u_tree (
        .clk, .enable, .pairs,
        .weights(weights[o*SIMD_WIDTH*WEIGHT_WIDTH+:SIMD_WIDTH*WEIGHT_WIDTH]),
        .sum(sums[o*OUT_WIDTH+:OUT_WIDTH])
    );
  end
endmodule
