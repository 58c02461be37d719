// What `fxflow csim` precompiles: the headers that every project includes.
#define AP_INT_MAX_W 4096
#include <ap_axi_sdata.h>
#include <ap_fixed.h>
#include <hls_stream.h>
#include <inttypes.h>
#include <math.h>

#include <type_traits>
