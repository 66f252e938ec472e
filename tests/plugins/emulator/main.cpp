// One kernel as a shared library. KERNEL names its entry point, and its directory is on the include path.
#include "cuda.h"

#include <kernel.cu>

extern "C" bool launch(unsigned width, unsigned height, void* shared, int shared_bytes, void** arguments) {
    return emulator::run_grid([] { emulator::run_thread(KERNEL); }, width, height, shared, shared_bytes,
                              arguments);
}
