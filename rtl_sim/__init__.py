"""SystemVerilog kernels, the templates that wire them, and the cocotb benches."""
