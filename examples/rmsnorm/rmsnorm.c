/* Checks and times an fp32 RMSNorm: rmsnorm ROWS_IN_ALL COLS ROWS_AT_ONCE. LANES is a macro. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SAMPLES = 7, MAX_ROWS = 16 };
static const float EPSILON = 1e-6f;

/* Sums squares in LANES partial sums, which the compiler can keep in vector registers. */
static float sum_of_squares(const float *x, long cols) {
    float lanes[LANES] = {0}, sum = 0;
    long j = 0;
    for (; j + LANES <= cols; j += LANES)
        for (int lane = 0; lane < LANES; lane++) lanes[lane] += x[j + lane] * x[j + lane];
    for (; j < cols; j++) sum += x[j] * x[j];
    for (int lane = 0; lane < LANES; lane++) sum += lanes[lane];
    return sum;
}

/* Taking several rows at once overlaps their square roots, but long rows then leave the cache. */
static void rmsnorm(long rows, long cols, long at_once, const float *x, const float *w, float *restrict y) {
    float scales[MAX_ROWS];
    for (long first = 0; first < rows; first += at_once) {
        long count = rows - first < at_once ? rows - first : at_once;
        for (long i = 0; i < count; i++)
            scales[i] = 1 / sqrtf(sum_of_squares(x + (first + i) * cols, cols) / cols + EPSILON);
        for (long i = first; i < first + count; i++)
            for (long j = 0; j < cols; j++) y[i * cols + j] = x[i * cols + j] * scales[i - first] * w[j];
    }
}

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int count, char **words) {
    if (count != 4) return puts("usage: rmsnorm ROWS_IN_ALL COLS ROWS_AT_ONCE"), 2;
    long rows = atol(words[1]), cols = atol(words[2]), at_once = atol(words[3]);
    if (at_once < 1 || at_once > MAX_ROWS) return puts("{\"status\": \"unsupported\"}"), 0;
    float *x = calloc(rows * cols, sizeof *x), *y = calloc(rows * cols, sizeof *y), *w = calloc(cols, sizeof *w);
    if (!x || !y || !w) return puts("{\"status\": \"skipped\", \"error\": \"out of memory\"}"), 0;

    for (long i = 0; i < rows * cols; i++) x[i] = i * 7 % 11 - 5;
    for (long j = 0; j < cols; j++) w[j] = 1 + j % 3;
    rmsnorm(rows, cols, at_once, x, w, y);
    for (long i = 0; i < rows; i++) {
        double sum = 0;
        for (long j = 0; j < cols; j++) sum += x[i * cols + j] * x[i * cols + j];
        double scale = 1 / sqrt(sum / cols + EPSILON);
        for (long j = 0; j < cols; j++)
            if (!(fabs(y[i * cols + j] - x[i * cols + j] * scale * w[j]) < 1e-3))
                return printf("{\"status\": \"wrong\", \"error\": \"at %ld, %ld\"}\n", i, j), 0;
    }

    printf("{\"time_us\": [");
    for (int sample = 0; sample < SAMPLES; sample++) {
        double started = now_us();
        rmsnorm(rows, cols, at_once, x, w, y);
        printf("%s%.3f", sample ? ", " : "", now_us() - started);
    }
    puts("]}");
}
