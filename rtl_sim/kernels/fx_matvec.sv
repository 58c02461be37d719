// Folded matrix-vector unit for convolution and dense layers: PARALLEL_GROUPS groups in parallel,
// each with SIMD_WIDTH x PE_COUNT multiply-adds per cycle. The loops, outermost first, are
// GROUP_FOLDS, INPUT_FOLDS and OUTPUT_FOLDS. The input beat is registered and reused for
// OUTPUT_FOLDS cycles, and the results are output in the last input fold.
//
// Each weight serves PIXEL_COUNT pixels. in_data is laid out [pixel][input][group], out_data
// [pixel][group][output], and a word of WEIGHTS [group][output][input]. The first DSP_LANE_COUNT
// output lanes of each pixel multiply in DSP blocks, and the others in LUTs. Intermediate sums may
// wrap at OUT_WIDTH bits; the result is exact because every final sum fits.
module fx_matvec #(
    parameter int     LATENCY             = 4,
    parameter int     IN_WIDTH            = 2,
    parameter int     IN_SIGNED           = 0,
    parameter int     WEIGHT_WIDTH        = 2,
    parameter int     WEIGHT_SIGNED       = 1,
    parameter int     OUT_WIDTH           = 8,
    parameter int     SHIFT_WIDTH         = 0,
    parameter int     PIXEL_COUNT         = 1,
    parameter int     PARALLEL_GROUPS     = 1,
    parameter int     SIMD_WIDTH          = 1,
    parameter int     PE_COUNT            = 1,
    parameter int     GROUP_FOLDS         = 1,
    parameter int     INPUT_FOLDS         = 1,
    parameter int     OUTPUT_FOLDS        = 1,
    parameter int     DSP_LANE_COUNT      = 0,
    parameter int     WEIGHTS_PER_DSP     = 1,
    parameter int     PACKED_WIDTH        = 1,
    parameter int     FIELD_WIDTH         = 1,
    parameter int     CHAIN               = 1,
    parameter longint FIELD_OFFSET        = 0,
    parameter int     LUT_CHAIN_PAIRS     = 0,  // of fx_lut_chains; 0 selects fx_lut_products
    parameter int     LUT_CYCLE_ADDERS    = 2,
    parameter int     WEIGHTS_BRAM_DEPTH  = 0,
    parameter int     ACC_INIT_BRAM_DEPTH = 0,
    parameter int     SUMS_BRAM_DEPTH     = 0,
    parameter int     LOAD_ID             = 0,  // of WEIGHTS, then ACC_INIT and SHIFTS; 0 for ROMs
    parameter         WEIGHTS             = "",  // one word per cycle
    parameter         ACC_INIT            = "",  // one word per output beat: bias - product offset
    parameter         SHIFTS              = ""  // one word per output beat
) (
    input  logic clk,
    input  logic rst,
    input  logic [63:0] load,  // see fx_weight_memory
    input  logic [PIXEL_COUNT*SIMD_WIDTH*PARALLEL_GROUPS*IN_WIDTH-1:0] in_data,
    input  logic in_valid,
    output logic in_ready,
    output logic [PIXEL_COUNT*PARALLEL_GROUPS*PE_COUNT*OUT_WIDTH-1:0] out_data,
    output logic out_valid,
    input  logic out_ready
);
  localparam int LANES = PARALLEL_GROUPS * PE_COUNT;  // of one pixel
  localparam int STEPS = GROUP_FOLDS * INPUT_FOLDS * OUTPUT_FOLDS;
  localparam int ROW_WIDTH = SIMD_WIDTH * WEIGHT_WIDTH;
  localparam int PAIR_COUNT = (SIMD_WIDTH + 1) / 2;
  localparam int LUT_LINKS = LUT_CHAIN_PAIRS * WEIGHT_WIDTH;
  localparam int LUT_LATENCY =
      DSP_LANE_COUNT == LANES ? 0 :
      LUT_CHAIN_PAIRS == 0 ? 1 + $clog2(PAIR_COUNT) + $clog2(WEIGHT_WIDTH) :
      1 + (LUT_LINKS > 1 ? (LUT_LINKS - 2) / LUT_CYCLE_ADDERS + 1 : 1) +
      $clog2((PAIR_COUNT - 1) / (LUT_CHAIN_PAIRS > 0 ? LUT_CHAIN_PAIRS : 1) + 1);
  localparam int DSP_LATENCY =
      DSP_LANE_COUNT == 0 ? 0 : 3 + CHAIN + $clog2((SIMD_WIDTH + CHAIN - 1) / CHAIN);
  localparam int DEPTH = LUT_LATENCY > DSP_LATENCY ? LUT_LATENCY : DSP_LATENCY;

  if (LATENCY != DEPTH + (SHIFT_WIDTH > 0 ? 3 : 2)) begin : g_latency_check
    $error("LATENCY differs from the pipeline depth of the datapath");
  end

  logic [(STEPS > 1 ? $clog2(STEPS) : 1)-1:0] address;
  logic [(OUTPUT_FOLDS > 1 ? $clog2(OUTPUT_FOLDS) : 1)-1:0] unused_output;
  logic [(INPUT_FOLDS > 1 ? $clog2(INPUT_FOLDS) : 1)-1:0] unused_input;
  logic [2:0] unused;
  logic pipeline_enable, issue, first_output, last_output, first_input, last_input;

  assign unused[2]       = &{WEIGHTS_PER_DSP, PACKED_WIDTH, FIELD_WIDTH, FIELD_OFFSET};
  assign pipeline_enable = !out_valid || out_ready;
  assign in_ready        = pipeline_enable && first_output;
  assign issue           = in_valid || !first_output;

  fx_counter #(.COUNT(OUTPUT_FOLDS)) u_output (
      .clk, .rst, .enable(pipeline_enable && issue), .value(unused_output), .first(first_output),
      .last(last_output)
  );
  fx_counter #(.COUNT(INPUT_FOLDS)) u_input (
      .clk, .rst, .enable(pipeline_enable && issue && last_output), .value(unused_input),
      .first(first_input), .last(last_input)
  );
  fx_counter #(.COUNT(STEPS)) u_address (
      .clk, .rst, .enable(pipeline_enable && issue), .value(address), .first(unused[0]),
      .last(unused[1])
  );

  logic [PIXEL_COUNT*SIMD_WIDTH*PARALLEL_GROUPS*IN_WIDTH-1:0] in_data_q;
  logic [LANES*ROW_WIDTH-1:0] weights;
  logic [PIXEL_COUNT*LANES*OUT_WIDTH-1:0] sums;

  always_ff @(posedge clk) if (in_ready) in_data_q <= in_data;
  fx_weight_memory #(
      .BITS(LANES * ROW_WIDTH), .DEPTH(STEPS), .BRAM_DEPTH(WEIGHTS_BRAM_DEPTH), .LOAD_ID(LOAD_ID),
      .FILE(WEIGHTS)
  ) u_weights (
      .clk, .load, .read(pipeline_enable), .address, .q(weights)
  );

  for (genvar g = 0; g < PARALLEL_GROUPS; g++) begin : g_group
    localparam int DSP_LANES_LEFT = DSP_LANE_COUNT - g * PE_COUNT;
    localparam int DSP_PE_COUNT =
        DSP_LANES_LEFT < 0 ? 0 : DSP_LANES_LEFT < PE_COUNT ? DSP_LANES_LEFT : PE_COUNT;
    localparam int LUT_PE_COUNT = PE_COUNT - DSP_PE_COUNT;

    logic [PIXEL_COUNT*SIMD_WIDTH*IN_WIDTH-1:0] x;
    for (genvar i = 0; i < PIXEL_COUNT * SIMD_WIDTH; i++) begin : g_operand
      assign x[i*IN_WIDTH+:IN_WIDTH] = in_data_q[(i*PARALLEL_GROUPS+g)*IN_WIDTH+:IN_WIDTH];
    end

    if (DSP_PE_COUNT > 0) begin : g_dsps
      localparam int BITS = DSP_PE_COUNT * OUT_WIDTH;
      logic [PIXEL_COUNT*BITS-1:0] unaligned_sums;
      fx_dsp_products #(
          .IN_WIDTH(IN_WIDTH), .IN_SIGNED(IN_SIGNED), .WEIGHT_WIDTH(WEIGHT_WIDTH),
          .WEIGHT_SIGNED(WEIGHT_SIGNED), .PIXEL_COUNT(PIXEL_COUNT), .SIMD_WIDTH(SIMD_WIDTH),
          .PE_COUNT(DSP_PE_COUNT), .OUT_WIDTH(OUT_WIDTH), .WEIGHTS_PER_DSP(WEIGHTS_PER_DSP),
          .PACKED_WIDTH(PACKED_WIDTH), .FIELD_WIDTH(FIELD_WIDTH), .CHAIN(CHAIN),
          .FIELD_OFFSET(FIELD_OFFSET)
      ) u_products (
          .clk, .rst, .enable(pipeline_enable), .x,
          .weights(weights[g*PE_COUNT*ROW_WIDTH+:DSP_PE_COUNT*ROW_WIDTH]), .sums(unaligned_sums)
      );
      for (genvar p = 0; p < PIXEL_COUNT; p++) begin : g_pixel
        fx_pipeline_register #(.BITS(BITS), .DEPTH(DEPTH - DSP_LATENCY)) u_align (
            .clk, .rst, .enable(pipeline_enable), .d(unaligned_sums[p*BITS+:BITS]),
            .q(sums[(p*LANES+g*PE_COUNT)*OUT_WIDTH+:BITS])
        );
      end
    end

    for (genvar p = 0; p < (LUT_PE_COUNT > 0 ? PIXEL_COUNT : 0); p++) begin : g_luts
      localparam int FIRST_LANE = g * PE_COUNT + DSP_PE_COUNT;
      logic [SIMD_WIDTH*IN_WIDTH-1:0] pixel_x;
      logic [LUT_PE_COUNT*ROW_WIDTH-1:0] lut_weights;
      logic [LUT_PE_COUNT*OUT_WIDTH-1:0] unaligned_sums;
      assign pixel_x     = x[p*SIMD_WIDTH*IN_WIDTH+:SIMD_WIDTH*IN_WIDTH];
      assign lut_weights = weights[FIRST_LANE*ROW_WIDTH+:LUT_PE_COUNT*ROW_WIDTH];
      if (LUT_CHAIN_PAIRS > 0) begin : g_chains
        fx_lut_chains #(
            .IN_WIDTH(IN_WIDTH), .IN_SIGNED(IN_SIGNED), .WEIGHT_WIDTH(WEIGHT_WIDTH),
            .WEIGHT_SIGNED(WEIGHT_SIGNED), .SIMD_WIDTH(SIMD_WIDTH), .PE_COUNT(LUT_PE_COUNT),
            .OUT_WIDTH(OUT_WIDTH), .CHAIN_PAIRS(LUT_CHAIN_PAIRS), .CYCLE_ADDERS(LUT_CYCLE_ADDERS)
        ) u_products (
            .clk, .rst, .enable(pipeline_enable), .x(pixel_x), .weights(lut_weights),
            .sums(unaligned_sums)
        );
      end else begin : g_trees
        fx_lut_products #(
            .IN_WIDTH(IN_WIDTH), .IN_SIGNED(IN_SIGNED), .WEIGHT_WIDTH(WEIGHT_WIDTH),
            .WEIGHT_SIGNED(WEIGHT_SIGNED), .SIMD_WIDTH(SIMD_WIDTH), .PE_COUNT(LUT_PE_COUNT),
            .OUT_WIDTH(OUT_WIDTH)
        ) u_products (
            .clk, .enable(pipeline_enable), .x(pixel_x), .weights(lut_weights),
            .sums(unaligned_sums)
        );
      end
      fx_pipeline_register #(.BITS(LUT_PE_COUNT * OUT_WIDTH), .DEPTH(DEPTH - LUT_LATENCY)) u_align (
          .clk, .rst, .enable(pipeline_enable), .d(unaligned_sums),
          .q(sums[(p*LANES+FIRST_LANE)*OUT_WIDTH+:LUT_PE_COUNT*OUT_WIDTH])
      );
    end
  end

  // The accumulators' control signals lead the sums by two cycles.
  logic valid_early, acc_first, acc_last;
  fx_pipeline_register #(.BITS(3), .DEPTH(DEPTH - 1)) u_control (
      .clk, .rst, .enable(pipeline_enable), .d({issue, issue && first_input, issue && last_input}),
      .q({valid_early, acc_first, acc_last})
  );
  fx_accumulate #(
      .WIDTH(OUT_WIDTH), .LANES(PIXEL_COUNT * LANES), .SHIFT_WIDTH(SHIFT_WIDTH),
      .FOLDS(INPUT_FOLDS), .INTERLEAVE(OUTPUT_FOLDS), .BEATS(GROUP_FOLDS * OUTPUT_FOLDS),
      .ACC_INIT_BRAM_DEPTH(ACC_INIT_BRAM_DEPTH), .SUMS_BRAM_DEPTH(SUMS_BRAM_DEPTH),
      .LOAD_ID(LOAD_ID == 0 ? 0 : LOAD_ID + 1), .ACC_INIT(ACC_INIT), .SHIFTS(SHIFTS)
  ) u_accumulate (
      .clk, .rst, .load, .pipeline_enable, .valid_early, .acc_first, .acc_last, .sums, .out_data,
      .out_valid
  );
endmodule
