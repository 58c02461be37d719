// The simulator's main loop: a free-running clock, and the VPI callbacks that cocotb requires.
//
// cocotb's own loop calls the callbacks at every clock edge, which takes longer than evaluating
// most cores. While the harness is `busy`, cocotb only waits for the end of the run, so this loop
// skips them.

#include <cstdio>
#include <cstdlib>
#include <string>

#include "Vharness.h"
#include "verilated.h"
#include "verilated_vpi.h"
#ifdef FX_WAVEFORM
#include "verilated_vcd_c.h"
#endif

extern "C" {
void vlog_startup_routines_bootstrap();
void fx_increment_cycle();
uint64_t fx_get_cycle();
}

namespace {

// Between runs, the driver only waits for a reset. If Python fails to start, nothing calls $finish.
constexpr int MAX_EDGES_BETWEEN_RUNS = 10000;

void evaluate_until_stable(Vharness& harness) {
    do {
        VerilatedVpi::clearEvalNeeded();
        harness.eval();
        while (VerilatedVpi::callValueCbs()) {}
        VerilatedVpi::callCbs(cbReadWriteSynch);
        VerilatedVpi::doInertialPuts();
    } while (VerilatedVpi::evalNeeded());
    VerilatedVpi::callCbs(cbReadOnlySynch);
}

#ifdef FX_WAVEFORM
// Dumps cycles +first= to +last= to the file +waveform=, and then ends the simulation.
class Waveform {
  public:
    explicit Waveform(Vharness& harness) {
        harness.trace(&file, 99);
        file.open(get_plusarg("waveform=").c_str());
    }
    void dump(uint64_t time) {
        if (fx_get_cycle() >= first) file.dump(time);
        if (fx_get_cycle() > last) {
            file.close();
            std::_Exit(0);
        }
    }

  private:
    static std::string get_plusarg(const std::string& name) {
        return Verilated::commandArgsPlusMatch(name.c_str()) + name.size() + 1;
    }
    VerilatedVcdC file;
    const uint64_t first = std::stoull(get_plusarg("first="));
    const uint64_t last = std::stoull(get_plusarg("last="));
};
#else
struct Waveform {
    explicit Waveform(Vharness&) {}
    void dump(uint64_t) {}
};
#endif

}  // namespace

int main(int argc, char** argv) {
    VerilatedContext& context = *Verilated::defaultContextp();
    context.threads(1);
    context.commandArgs(argc, argv);
    context.fatalOnVpiError(false);
    context.traceEverOn(true);
    Vharness& harness = *new Vharness("");
    Waveform waveform(harness);
    harness.clk = 0;
    harness.eval();

    vlog_startup_routines_bootstrap();
    VerilatedVpi::callCbs(cbStartOfSimulation);
    uint64_t time = 0;
    int edges_since_run = 0;
    while (!context.gotFinish()) {
        evaluate_until_stable(harness);
        edges_since_run = harness.busy ? 0 : edges_since_run + 1;
        if (edges_since_run > MAX_EDGES_BETWEEN_RUNS) {
            std::puts("error: cocotb does not drive the harness");
            return EXIT_FAILURE;
        }
        do {
            waveform.dump(time);
            time += 5;
            harness.clk = !harness.clk;
            if (harness.clk) fx_increment_cycle();
            harness.eval_step();
        } while (harness.busy);
        context.time(time);
        VerilatedVpi::callCbs(cbNextSimTime);
        VerilatedVpi::callTimedCbs();
    }
    VerilatedVpi::callCbs(cbEndOfSimulation);
}
