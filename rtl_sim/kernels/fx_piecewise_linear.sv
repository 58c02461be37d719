// Applies a piecewise-linear function to every lane, at one beat per cycle. A pipelined binary
// search finds the last segment that starts at or below x. Then
//
//   position = (x - start) / 2 ** shift, with POSITION_WIDTH fraction bits
//   result   = (intercept + slope * position) >> COEFFICIENT_FRAC
//
// The first DSP_LANE_COUNT lanes multiply in DSP blocks, and the others in LUTs.
module fx_piecewise_linear #(
    parameter int LATENCY               = 11,
    parameter int LANES                 = 1,
    parameter int IN_WIDTH              = 16,
    parameter int IN_SIGNED             = 1,
    parameter int OUT_WIDTH             = 8,
    parameter int INDEX_WIDTH           = 3,
    parameter int SHIFT_WIDTH           = 4,
    parameter int SLOPE_WIDTH           = 8,
    parameter int POSITION_WIDTH        = 6,
    parameter int COEFFICIENT_FRAC      = 2,
    parameter int DSP_LANE_COUNT        = 0,
    parameter int STARTS_BRAM_DEPTH     = 0,
    parameter int SHIFTS_BRAM_DEPTH     = 0,
    parameter int SLOPES_BRAM_DEPTH     = 0,
    parameter int INTERCEPTS_BRAM_DEPTH = 0,
    parameter     STARTS                = "",
    parameter     SHIFTS                = "",
    parameter     SLOPES                = "",
    parameter     INTERCEPTS            = ""
) (
    input  logic                       clk,
    input  logic                       rst,
    input  logic [ LANES*IN_WIDTH-1:0] in_data,
    input  logic                       in_valid,
    output logic                       in_ready,
    output logic [LANES*OUT_WIDTH-1:0] out_data,
    output logic                       out_valid,
    input  logic                       out_ready
);
  localparam int SEGMENTS = 1 << INDEX_WIDTH;
  localparam int SUM_WIDTH = OUT_WIDTH + COEFFICIENT_FRAC;
  localparam int PRODUCT_WIDTH = SUM_WIDTH + POSITION_WIDTH;
  localparam int MULTIPLIER_LATENCY = 1 + $clog2(POSITION_WIDTH + 1);
  // Inverting the sign bit lets an unsigned comparator order signed values.
  localparam logic [IN_WIDTH-1:0] SIGN_MASK = IN_WIDTH'(IN_SIGNED) << (IN_WIDTH - 1);

  if (LATENCY != INDEX_WIDTH + MULTIPLIER_LATENCY + 4) begin : g_latency_check
    $error("LATENCY differs from the pipeline depth of the datapath");
  end

  fx_pipeline_control #(.LATENCY(LATENCY)) u_pipeline_control (
      .clk, .rst, .in_valid, .in_ready, .out_valid, .out_ready
  );

  // The levels of the search read disjoint words, so synthesis stores each word once per lane.
`ifdef YOSYS
  (* rom_style = "logic" *)
`else
  (* rom_style = "distributed" *)
`endif
  logic [IN_WIDTH-1:0] boundaries[SEGMENTS];
  initial if (STARTS != "") $readmemh(STARTS, boundaries);

  for (genvar i = 0; i < LANES; i++) begin : g_lane
    // Each level determines one bit of the segment index, most significant first.
    for (genvar level = 0; level <= INDEX_WIDTH; level++) begin : g_search
      logic [IN_WIDTH-1:0] x;
      logic [INDEX_WIDTH-1:0] index;
      if (level == 0) begin : g_input
        assign x     = in_data[i*IN_WIDTH+:IN_WIDTH];
        assign index = '0;
      end else begin : g_compare
        localparam logic [INDEX_WIDTH-1:0] INDEX_MASK = INDEX_WIDTH'(SEGMENTS >> level);
        logic [level-1:0] index_prefix_q;
        logic at_or_above;
        assign at_or_above =
            (g_search[level-1].x ^ SIGN_MASK) >=
            (boundaries[g_search[level-1].index|INDEX_MASK] ^ SIGN_MASK);
        assign index       = INDEX_WIDTH'(index_prefix_q) << (INDEX_WIDTH - level);
        always_ff @(posedge clk) begin
          if (in_ready) begin
            x              <= g_search[level-1].x;
            index_prefix_q <=
                level'(g_search[level-1].index >> (INDEX_WIDTH - level)) | level'(at_or_above);
          end
        end
      end
    end

    logic [INDEX_WIDTH-1:0] segment, slope_address_q, intercept_address;
    logic [IN_WIDTH-1:0] x_q, start, offset_q;
    logic [SHIFT_WIDTH-1:0] shift, shift_q;
    logic [SLOPE_WIDTH-1:0] slope, slope_q;
    logic [POSITION_WIDTH-1:0] position_q, unused_product;
    logic [PRODUCT_WIDTH-1:0] product;
    logic [SUM_WIDTH-1:0] intercept, increment;
    logic [OUT_WIDTH-1:0] result_q;

    assign segment = g_search[INDEX_WIDTH].index;
    assign out_data[i*OUT_WIDTH+:OUT_WIDTH] = result_q;
    always_ff @(posedge clk) begin
      if (in_ready) begin
        x_q             <= g_search[INDEX_WIDTH].x;
        slope_address_q <= segment;
        offset_q        <= x_q - start;
        shift_q         <= shift;
        position_q      <= POSITION_WIDTH'({offset_q, POSITION_WIDTH'(0)} >> shift_q);
        slope_q         <= slope;
        result_q        <= OUT_WIDTH'((intercept + increment) >> COEFFICIENT_FRAC);
      end
    end

    fx_rom #(
        .BITS(IN_WIDTH), .DEPTH(SEGMENTS), .BRAM_DEPTH(STARTS_BRAM_DEPTH), .FILE(STARTS)
    ) u_starts (
        .clk, .read(in_ready), .address(segment), .q(start)
    );
    fx_rom #(
        .BITS(SHIFT_WIDTH), .DEPTH(SEGMENTS), .BRAM_DEPTH(SHIFTS_BRAM_DEPTH), .FILE(SHIFTS)
    ) u_shifts (
        .clk, .read(in_ready), .address(segment), .q(shift)
    );
    fx_rom #(
        .BITS(SLOPE_WIDTH), .DEPTH(SEGMENTS), .BRAM_DEPTH(SLOPES_BRAM_DEPTH), .FILE(SLOPES)
    ) u_slopes (
        .clk, .read(in_ready), .address(slope_address_q), .q(slope)
    );
    fx_pipeline_register #(.BITS(INDEX_WIDTH), .DEPTH(MULTIPLIER_LATENCY + 1)) u_intercept_address (
        .clk, .rst, .enable(in_ready), .d(slope_address_q), .q(intercept_address)
    );
    fx_rom #(
        .BITS(SUM_WIDTH), .DEPTH(SEGMENTS), .BRAM_DEPTH(INTERCEPTS_BRAM_DEPTH), .FILE(INTERCEPTS)
    ) u_intercepts (
        .clk, .read(in_ready), .address(intercept_address), .q(intercept)
    );

    fx_multiply #(
        .A_WIDTH(SLOPE_WIDTH), .B_WIDTH(POSITION_WIDTH + 1), .OUT_WIDTH(PRODUCT_WIDTH),
        .IN_DSPS(i < DSP_LANE_COUNT ? 1 : 0)
    ) u_multiply (
        .clk, .enable(in_ready), .a(slope_q), .b({1'b0, position_q}), .product
    );
    assign unused_product = product[POSITION_WIDTH-1:0];
    fx_pipeline_register #(
        .BITS(SUM_WIDTH), .DEPTH(i < DSP_LANE_COUNT ? MULTIPLIER_LATENCY - 2 : 0)
    ) u_increment (
        .clk, .rst, .enable(in_ready), .d(product[POSITION_WIDTH+:SUM_WIDTH]), .q(increment)
    );
  end
endmodule
