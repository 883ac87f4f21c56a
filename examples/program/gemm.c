/* Checks and times a blocked row-major fp32 GEMM: gemm M N K. The tile sizes are macros. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
enum { SAMPLES = 5 };

static void gemm(long m, long n, long k, const float *a, const float *b, float *restrict c) {
    memset(c, 0, m * n * sizeof *c);
    for (long i0 = 0; i0 < m; i0 += TILE_M)
        for (long j0 = 0; j0 < n; j0 += TILE_N)
            for (long p0 = 0; p0 < k; p0 += TILE_K)
                for (long i = i0; i < MIN(i0 + TILE_M, m); i++)
                    for (long p = p0; p < MIN(p0 + TILE_K, k); p++)
                        for (long j = j0; j < MIN(j0 + TILE_N, n); j++)
                            c[i * n + j] += a[i * k + p] * b[p * n + j];
}

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int count, char **words) {
    if (count != 4) return puts("usage: gemm M N K"), 2;
    long m = atol(words[1]), n = atol(words[2]), k = atol(words[3]);
    float *a = calloc(m * k, sizeof *a), *b = calloc(k * n, sizeof *b), *c = calloc(m * n, sizeof *c);
    if (!a || !b || !c) return puts("{\"status\": \"skipped\", \"error\": \"out of memory\"}"), 0;

    /* Small whole numbers, so that the sums are exact in any order. */
    for (long i = 0; i < m * k; i++) a[i] = rand() % 5 - 2;
    for (long i = 0; i < k * n; i++) b[i] = rand() % 5 - 2;
    gemm(m, n, k, a, b, c);
    for (long i = 0; i < m; i++)
        for (long j = 0; j < n; j++) {
            float sum = 0;
            for (long p = 0; p < k; p++) sum += a[i * k + p] * b[p * n + j];
            if (sum != c[i * n + j])
                return printf("{\"status\": \"wrong\", \"error\": \"at %ld, %ld\"}\n", i, j), 0;
        }

    printf("{\"time_us\": [");
    for (int sample = 0; sample < SAMPLES; sample++) {
        double started = now_us();
        gemm(m, n, k, a, b, c);
        printf("%s%.3f", sample ? ", " : "", now_us() - started);
    }
    puts("]}");
}
