// One dot product of fx_lut_products: an adder tree over the rows of each bit plane, and another
// over the planes. `pairs` is laid out [pair]{sum, odd, even}, and lags `weights` by one enabled
// cycle.
//
// Yosys takes quadratic time in the generate blocks of one module, so this is a module of its own.
module fx_lut_tree #(
    parameter int ROW_WIDTH     = 3,
    parameter int WEIGHT_WIDTH  = 2,
    parameter int WEIGHT_SIGNED = 1,
    parameter int SIMD_WIDTH    = 2,
    parameter int OUT_WIDTH     = 8
) (
    input  logic                                    clk,
    input  logic                                    enable,
    input  logic [(SIMD_WIDTH+1)/2*3*ROW_WIDTH-1:0] pairs,
    input  logic [     SIMD_WIDTH*WEIGHT_WIDTH-1:0] weights,
    output logic [                   OUT_WIDTH-1:0] sum
);
  localparam int PAIR_COUNT = (SIMD_WIDTH + 1) / 2;
  localparam int PLANE_WIDTH = ROW_WIDTH + $clog2(PAIR_COUNT);

  logic [SIMD_WIDTH*WEIGHT_WIDTH-1:0] weights_q;
  logic [WEIGHT_WIDTH*PLANE_WIDTH-1:0] planes;
  always_ff @(posedge clk) if (enable) weights_q <= weights;

  for (genvar k = 0; k < WEIGHT_WIDTH; k++) begin : g_plane
    localparam logic [ROW_WIDTH-1:0] COMPLEMENT =
        {ROW_WIDTH{WEIGHT_SIGNED != 0 && k == WEIGHT_WIDTH - 1}};
    logic [PAIR_COUNT*ROW_WIDTH-1:0] rows;
    for (genvar p = 0; p < PAIR_COUNT; p++) begin : g_row
      localparam bit UNPAIRED = 2 * p + 1 == SIMD_WIDTH;
      logic [ROW_WIDTH-1:0] even, odd, pair_sum;
      logic select_even, select_odd;
      assign {pair_sum, odd, even} = pairs[p*3*ROW_WIDTH+:3*ROW_WIDTH];
      assign select_even = weights_q[2*p*WEIGHT_WIDTH+k];
      assign select_odd = !UNPAIRED && weights_q[(UNPAIRED ? 0 : 2*p+1)*WEIGHT_WIDTH+k];
      assign rows[p*ROW_WIDTH+:ROW_WIDTH] = COMPLEMENT ^ (
          {ROW_WIDTH{select_even && !select_odd}} & even |
          {ROW_WIDTH{!select_even && select_odd}} & odd |
          {ROW_WIDTH{select_even && select_odd}} & pair_sum);
    end
    fx_reduction_tree #(.TERMS(PAIR_COUNT), .WIDTH(ROW_WIDTH), .OUT_WIDTH(PLANE_WIDTH)) u_rows (
        .clk, .enable, .d(rows), .q(planes[k*PLANE_WIDTH+:PLANE_WIDTH])
    );
  end

  fx_reduction_tree #(
      .TERMS(WEIGHT_WIDTH), .WIDTH(PLANE_WIDTH), .STEP(1), .OUT_WIDTH(OUT_WIDTH)
  ) u_planes (
      .clk, .enable, .d(planes), .q(sum)
  );
endmodule
