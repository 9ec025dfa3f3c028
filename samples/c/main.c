/* Step the exported echo canceller one sample at a time, as an audio callback would. */

#include <math.h>
#include <stdio.h>

#include "echo.h"

enum { BLOCKS = 5, BLOCK = 200 };

static double noise(void) {
    static uint32_t seed = 1;
    seed = seed * 1664525u + 1013904223u;
    return seed / 2147483648.0 - 1.0;
}

int main(void) {
    static echo_state canceller;
    double recent[3] = {0};

    echo_init(&canceller);
    for (int block = 0; block < BLOCKS; block++) {
        double before = 0, after = 0;
        for (int i = 0; i < BLOCK; i++) {
            recent[2] = recent[1];
            recent[1] = recent[0];
            recent[0] = noise();
            double heard = 0.6 * recent[1] - 0.3 * recent[2], cleaned;
            int status = echo_step(&canceller, recent[0], heard, &cleaned);
            if (status != 0) {
                fprintf(stderr, "%s\n", echo_status_message(status));
                return 1;
            }
            before += heard * heard;
            after += cleaned * cleaned;
        }
        printf("after %d samples the echo is %.1f dB down\n", (block + 1) * BLOCK,
               10 * log10(before / after));
    }
    return 0;
}
