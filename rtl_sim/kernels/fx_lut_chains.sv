// Computes PE_COUNT dot products of SIMD_WIDTH terms in 6-input LUTs, with a latency of
// 1 + CHAIN_CYCLES + $clog2(CHAIN_COUNT) enabled cycles. Each sum differs from its exact value by a
// constant, which fx_matvec's ACC_INIT subtracts.
//
// The partial-product rows are those of fx_lut_products. Each fx_lut_chain adds those of CHAIN_PAIRS
// pairs of inputs, so only the results of the chains need an adder tree.
module fx_lut_chains #(
    parameter int IN_WIDTH      = 2,
    parameter int IN_SIGNED     = 0,
    parameter int WEIGHT_WIDTH  = 2,
    parameter int WEIGHT_SIGNED = 1,
    parameter int SIMD_WIDTH    = 2,
    parameter int PE_COUNT      = 1,
    parameter int OUT_WIDTH     = 8,
    parameter int CHAIN_PAIRS   = 1,
    parameter int CYCLE_ADDERS  = 2
) (
    input  logic                                        clk,
    input  logic                                        rst,
    input  logic                                        enable,
    input  logic [             SIMD_WIDTH*IN_WIDTH-1:0] x,
    input  logic [PE_COUNT*SIMD_WIDTH*WEIGHT_WIDTH-1:0] weights,
    output logic [              PE_COUNT*OUT_WIDTH-1:0] sums
);
  localparam int PAIR_COUNT = (SIMD_WIDTH + 1) / 2;
  localparam int CHAIN_COUNT = (PAIR_COUNT + CHAIN_PAIRS - 1) / CHAIN_PAIRS;
  localparam int LINK_COUNT = CHAIN_PAIRS * WEIGHT_WIDTH;
  localparam int CHAIN_CYCLES = LINK_COUNT > 1 ? (LINK_COUNT - 2) / CYCLE_ADDERS + 1 : 1;
  localparam int PAIR_WIDTH = IN_WIDTH + (SIMD_WIDTH > 1 ? 1 : 0);
  localparam int CHAIN_WIDTH = PAIR_WIDTH + $clog2(CHAIN_PAIRS) + WEIGHT_WIDTH;
  localparam int OPERAND_BITS = CHAIN_CYCLES * 3 * PAIR_WIDTH;  // of one pair
  localparam logic [IN_WIDTH-1:0] SIGN_OFFSET = IN_WIDTH'(IN_SIGNED) << (IN_WIDTH - 1);

  // Stage s holds the operands for cycle s of the chains. Synthesis removes the unused bits.
  logic [PAIR_COUNT*OPERAND_BITS-1:0] operands;
  for (genvar p = 0; p < PAIR_COUNT; p++) begin : g_pair
    localparam bit UNPAIRED = 2 * p + 1 == SIMD_WIDTH;
    logic [PAIR_WIDTH-1:0] even, odd;
    assign even = PAIR_WIDTH'({x[2*p*IN_WIDTH+:IN_WIDTH] ^ SIGN_OFFSET});
    assign odd =
        UNPAIRED ? '0 : PAIR_WIDTH'({x[(UNPAIRED ? 0 : 2*p+1)*IN_WIDTH+:IN_WIDTH] ^ SIGN_OFFSET});
    for (genvar s = 0; s < CHAIN_CYCLES; s++) begin : g_stage
      logic [3*PAIR_WIDTH-1:0] operands_d, operands_q;
      if (s == 0) begin : g_first
        assign operands_d = {even + odd, odd, even};
      end else begin : g_later
        assign operands_d = g_stage[s-1].operands_q;
      end
      fx_pipeline_register #(.BITS(3 * PAIR_WIDTH)) u_skew (
          .clk, .rst, .enable, .d(operands_d), .q(operands_q)
      );
      assign operands[p*OPERAND_BITS+s*3*PAIR_WIDTH+:3*PAIR_WIDTH] = operands_q;
    end
  end

  for (genvar o = 0; o < PE_COUNT; o++) begin : g_output
    logic [CHAIN_COUNT*CHAIN_WIDTH-1:0] chain_sums;

    for (genvar c = 0; c < CHAIN_COUNT; c++) begin : g_chain
      localparam int FIRST_INPUT = 2 * c * CHAIN_PAIRS;
      localparam int INPUT_COUNT =
          SIMD_WIDTH - FIRST_INPUT < 2 * CHAIN_PAIRS ? SIMD_WIDTH - FIRST_INPUT : 2 * CHAIN_PAIRS;
      fx_lut_chain #(
          .IN_WIDTH(IN_WIDTH), .PAIR_WIDTH(PAIR_WIDTH), .WEIGHT_WIDTH(WEIGHT_WIDTH),
          .WEIGHT_SIGNED(WEIGHT_SIGNED), .INPUT_COUNT(INPUT_COUNT), .CHAIN_PAIRS(CHAIN_PAIRS),
          .CHAIN_CYCLES(CHAIN_CYCLES), .CYCLE_ADDERS(CYCLE_ADDERS), .CHAIN_WIDTH(CHAIN_WIDTH)
      ) u_chain (
          .clk, .rst, .enable,
          .pairs(operands[c*CHAIN_PAIRS*OPERAND_BITS+:(INPUT_COUNT+1)/2*OPERAND_BITS]),
          .weights(weights[(o*SIMD_WIDTH+FIRST_INPUT)*WEIGHT_WIDTH+:INPUT_COUNT*WEIGHT_WIDTH]),
          .chain_sum(chain_sums[c*CHAIN_WIDTH+:CHAIN_WIDTH])
      );
    end

    fx_reduction_tree #(.TERMS(CHAIN_COUNT), .WIDTH(CHAIN_WIDTH), .OUT_WIDTH(OUT_WIDTH)) u_chains (
        .clk, .enable, .d(chain_sums), .q(sums[o*OUT_WIDTH+:OUT_WIDTH])
    );
  end
endmodule
