// One chain of fx_lut_chains: the dot product of INPUT_COUNT inputs and their weights.
//
// A bit of a partial-product row depends on five inputs, so one LUT both selects it and adds it to
// a partial sum. The rows are therefore added in series, one bit plane after another, through
// CYCLE_ADDERS adders per cycle. `pairs` is laid out [pair][cycle]{sum, odd, even}, and lags
// `weights` by 1 + cycle enabled cycles.
//
// Yosys takes quadratic time in the generate blocks of one module, so this is a module of its own.
module fx_lut_chain #(
    parameter int IN_WIDTH      = 2,
    parameter int PAIR_WIDTH    = 3,
    parameter int WEIGHT_WIDTH  = 2,
    parameter int WEIGHT_SIGNED = 1,
    parameter int INPUT_COUNT   = 2,  // at most 2 * CHAIN_PAIRS
    parameter int CHAIN_PAIRS   = 1,
    parameter int CHAIN_CYCLES  = 1,
    parameter int CYCLE_ADDERS  = 2,
    parameter int CHAIN_WIDTH   = 5
) (
    input  logic                                                   clk,
    input  logic                                                   rst,
    input  logic                                                   enable,
    input  logic [(INPUT_COUNT+1)/2*CHAIN_CYCLES*3*PAIR_WIDTH-1:0] pairs,
    input  logic [                   INPUT_COUNT*WEIGHT_WIDTH-1:0] weights,
    output logic [                                CHAIN_WIDTH-1:0] chain_sum
);
  localparam int LINK_COUNT = CHAIN_PAIRS * WEIGHT_WIDTH;
  localparam int WEIGHT_BITS = INPUT_COUNT * WEIGHT_WIDTH;

  for (genvar s = 0; s < CHAIN_CYCLES; s++) begin : g_cycle
    logic [WEIGHT_BITS-1:0] weights_d, weights_q;
    logic unused_bits;
    if (s == 0) begin : g_first
      assign weights_d = weights;
    end else begin : g_later
      assign weights_d = g_cycle[s-1].weights_q;
    end
    assign unused_bits = &weights_q;
    fx_pipeline_register #(.BITS(WEIGHT_BITS)) u_skew (
        .clk, .rst, .enable, .d(weights_d), .q(weights_q)
    );
  end

  for (genvar link = 0; link < LINK_COUNT; link++) begin : g_link
    localparam int PLANE = link / CHAIN_PAIRS, PAIR = link % CHAIN_PAIRS;
    localparam int STAGE = link == 0 ? 0 : (link - 1) / CYCLE_ADDERS;
    logic [CHAIN_WIDTH-1:0] previous_sum, sum_d, sum;

    if (link == 0) begin : g_first
      assign previous_sum = '0;
    end else begin : g_later
      assign previous_sum = g_link[link-1].sum;
    end

    if (2 * PAIR >= INPUT_COUNT) begin : g_no_row
      assign sum_d = previous_sum;
    end else begin : g_row
      localparam bit UNPAIRED = 2 * PAIR + 1 == INPUT_COUNT;
      localparam int ROW_WIDTH = UNPAIRED ? IN_WIDTH : PAIR_WIDTH;
      // The lower planes, shifted right, sum to less than the rows of one plane.
      localparam int ROWS_BEFORE = PAIR + (PLANE > 0 ? CHAIN_PAIRS : 0);
      localparam int ADDEND_WIDTH = PAIR_WIDTH + $clog2(ROWS_BEFORE);
      localparam int SELECT_INDEX = 2 * PAIR * WEIGHT_WIDTH + PLANE;
      logic [3*PAIR_WIDTH-1:0] operands;
      logic [ADDEND_WIDTH:0] upper_sum;
      logic [1:0] select;
      logic unused_bits;

      assign operands = pairs[(PAIR*CHAIN_CYCLES+STAGE)*3*PAIR_WIDTH+:3*PAIR_WIDTH];
      assign select = {
        !UNPAIRED && g_cycle[STAGE].weights_q[SELECT_INDEX+(UNPAIRED ? 0 : WEIGHT_WIDTH)],
        g_cycle[STAGE].weights_q[SELECT_INDEX]
      };
      fx_row_adder #(
          .ROW_WIDTH(ROW_WIDTH), .ADDEND_WIDTH(ADDEND_WIDTH), .HAS_ADDEND(link > 0),
          .COMPLEMENT(WEIGHT_SIGNED != 0 && PLANE == WEIGHT_WIDTH - 1)
      ) u_adder (
          .select, .even(operands[0+:ROW_WIDTH]), .odd(operands[PAIR_WIDTH+:ROW_WIDTH]),
          .pair_sum(operands[2*PAIR_WIDTH+:ROW_WIDTH]),
          .addend(previous_sum[PLANE+:ADDEND_WIDTH]), .sum(upper_sum)
      );
      assign unused_bits = &{operands, upper_sum};
      assign sum_d =
          CHAIN_WIDTH'(upper_sum) << PLANE | previous_sum & ~({CHAIN_WIDTH{1'b1}} << PLANE);
    end

    if (link == LINK_COUNT - 1 || (link > 0 && link % CYCLE_ADDERS == 0)) begin : g_register
      always_ff @(posedge clk) begin
        if (rst) sum <= '0;
        else if (enable) sum <= sum_d;
      end
    end else begin : g_wire
      assign sum = sum_d;
    end
  end

  logic unused;
  assign unused    = &pairs;
  assign chain_sum = g_link[LINK_COUNT-1].sum;
endmodule
