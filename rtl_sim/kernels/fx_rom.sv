// ROM with a read latency of one cycle, initialized from FILE, which has one hexadecimal word per
// line.
module fx_rom #(
    parameter  int BITS          = 1,
    parameter  int DEPTH         = 2,
    parameter  int BRAM_DEPTH    = 0,  // declared depth in block RAM, or 0 for logic
    parameter      FILE          = "",
    localparam int ADDRESS_WIDTH = DEPTH > 1 ? $clog2(DEPTH) : 1
) (
    input  logic                     clk,
    input  logic                     read,
    input  logic [ADDRESS_WIDTH-1:0] address,
    output logic [         BITS-1:0] q
);
  if (DEPTH == 1) begin : g_constant
    logic [BITS-1:0] words[1];
    logic unused;
    initial if (FILE != "") $readmemh(FILE, words);
    assign unused = &{clk, read, address};
    assign q      = words[0];
  end else if (BRAM_DEPTH != 0) begin : g_block
    (* rom_style = "block" *) logic [BITS-1:0] words[BRAM_DEPTH];
    initial if (FILE != "") $readmemh(FILE, words, 0, DEPTH - 1);
    always_ff @(posedge clk) if (read) q <= words[$clog2(BRAM_DEPTH)'(address)];
  end else begin : g_logic
`ifdef YOSYS
    // Without an initial value, Yosys moves the register to the ROM's output. `read` then selects
    // the address, and the ROM takes up to 2.5 times the LUTs.
    logic [ADDRESS_WIDTH-1:0] address_q = '0;
    (* rom_style = "logic" *) logic [BITS-1:0] words[DEPTH];
`else
    logic [ADDRESS_WIDTH-1:0] address_q;
    (* rom_style = "distributed" *) logic [BITS-1:0] words[DEPTH];
`endif
    initial if (FILE != "") $readmemh(FILE, words);
    always_ff @(posedge clk) if (read) address_q <= address;
    assign q = words[address_q];
  end
endmodule
