/* The steady temperature of a rod that is heated along its length: heat CELLS SEED */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SWEEPS = 6000 }; /* Far more than the answer needs: a margin that the search can find. */

static double source(int cell, int cells, unsigned seed) {
    double x = (cell + 0.5) / cells;
    return 50 + 30 * sin((3 + seed % 7) * x) + 10 * cos((11 + seed % 5) * x);
}

/* One Gauss-Seidel sweep. Each cell also loses heat to the air. */
__attribute__((noinline)) static void sweep(double *rod, const double *heat, int cells) {
    for (int i = 1; i <= cells; i++)
        rod[i] = (rod[i - 1] + rod[i + 1] + 0.05 * heat[i]) / 2.05;
}

int main(int argc, char **argv) {
    int cells = argc == 3 ? atoi(argv[1]) : 0;
    if (cells < 16) {
        fputs("usage: heat CELLS SEED, with at least 16 cells\n", stderr);
        return 2;
    }
    double *rod = calloc(cells + 2, sizeof *rod), *heat = calloc(cells + 2, sizeof *heat);
    if (!rod || !heat)
        return 1;
    for (int i = 1; i <= cells; i++)
        heat[i] = source(i, cells, atoi(argv[2]));
    for (int done = 0; done < SWEEPS; done++)
        sweep(rod, heat, cells);
    for (int i = 1; i <= cells; i++)
        printf("%.6f\n", rod[i]);
    return 0;
}
