"""The cocotb bench, which runs inside the simulator, and the harness that it drives."""
