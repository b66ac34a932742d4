/* Smooths a picture while keeping its edges (a bilateral filter): blur SIZE SEED OUT.ppm
 * It draws the picture itself, so that the example needs no image files. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { RADIUS = 5, DISCS = 9 };

typedef struct {
    float r, g, b;
} Pixel;

static float next(unsigned *state) {
    *state = *state * 1664525u + 1013904223u;
    return (*state >> 8) / 16777216.0f;
}

static void draw(Pixel *image, int size, unsigned seed) {
    for (int at = 0; at < size * size; at++)
        image[at] = (Pixel){60 + 120.0f * (at % size) / size, 110, 200 - 130.0f * (at / size) / size};
    for (int disc = 0; disc < DISCS; disc++) {
        float x = next(&seed) * size, y = next(&seed) * size, r = (0.06f + next(&seed) / 6) * size;
        Pixel colour = {30 + 200 * next(&seed), 0, 0};
        colour.g = 30 + 200 * next(&seed);
        colour.b = 30 + 200 * next(&seed);
        for (int at = 0; at < size * size; at++) {
            float dx = at % size - x, dy = at / size - y;
            if (dx * dx + dy * dy < r * r)
                image[at] = colour;
        }
    }
    for (int at = 0; at < size * size; at++) {
        float grain = 24 * (next(&seed) - 0.5f);
        image[at] = (Pixel){image[at].r + grain, image[at].g + grain, image[at].b + grain};
    }
}

static int clamp(int value, int size) { return value < 0 ? 0 : value >= size ? size - 1 : value; }

static Pixel smoothed(const Pixel *image, int size, int x, int y) {
    Pixel centre = image[y * size + x], sum = centre;
    float total = 1;
    for (int dy = -RADIUS; dy <= RADIUS; dy++)
        for (int dx = -RADIUS; dx <= RADIUS; dx++) {
            Pixel near = image[clamp(y + dy, size) * size + clamp(x + dx, size)];
            float r = near.r - centre.r, g = near.g - centre.g, b = near.b - centre.b;
            float weight = expf(-(dx * dx + dy * dy) / 18.0f - (r * r + g * g + b * b) / 2400);
            sum = (Pixel){sum.r + weight * near.r, sum.g + weight * near.g, sum.b + weight * near.b};
            total += weight;
        }
    return (Pixel){sum.r / total, sum.g / total, sum.b / total};
}

int main(int argc, char **argv) {
    int size = argc == 4 ? atoi(argv[1]) : 0;
    Pixel *image = size > 0 && size <= 8192 ? malloc(sizeof *image * size * size) : NULL;
    FILE *out = image ? fopen(argv[3], "wb") : NULL;
    if (!out) {
        fputs("usage: blur SIZE SEED OUT.ppm\n", stderr);
        return 2;
    }
    draw(image, size, atoi(argv[2]));
    fprintf(out, "P6\n%d %d\n255\n", size, size);
    for (int y = 0; y < size; y++)
        for (int x = 0; x < size; x++) {
            Pixel pixel = smoothed(image, size, x, y);
            unsigned char bytes[] = {pixel.r + 0.5f, pixel.g + 0.5f, pixel.b + 0.5f};
            fwrite(bytes, 1, sizeof bytes, out);
        }
    return fclose(out) != 0;
}
