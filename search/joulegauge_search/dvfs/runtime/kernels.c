/* Calibration's kernels, from CPU-bound to memory-bound, as a library for calibration.py. */
#include <stdint.h>

/* A full-period linear congruential sequence visits every cache line in an order that no
 * prefetcher follows. `lines` is a power of two. */
void link_lines(uint64_t *memory, uint64_t lines) {
    for (uint64_t line = 0; line < lines; line++)
        memory[8 * line] = (line * 6364136223846793005u + 1442695040888963407u) & (lines - 1);
}

/* Each round makes `loads` dependent loads. Of its arithmetic, `concurrent` steps can overlap with
 * them and `dependent` steps cannot, as in the paper's Figure 4. Gives the line to go on from. */
uint64_t run_kernel(const uint64_t *memory, uint64_t line, uint64_t rounds, uint64_t loads,
                    uint64_t concurrent, uint64_t dependent) {
    uint64_t aside = 1;
    while (rounds--) {
        for (uint64_t load = 0; load < loads; load++) line = memory[8 * line];
        for (uint64_t step = 0; step < concurrent; step++) {
            aside = aside * aside + 1;
            __asm__ volatile("" : "+r"(aside));
        }
        for (uint64_t step = 0; step < dependent; step++)
            __asm__ volatile("imul $1, %0" : "+r"(line));
    }
    return line;
}
