// An fp32 GEMM that both hiprtc and NVRTC compile: out[m, n] = alpha x[m, k] w[n, k]^T.
// TILE_M, TILE_N, TILE_K and PER_THREAD are axes of tiled_gemm.py. blockIdx.z is a slice of k.

constexpr int THREADS_X = TILE_N / PER_THREAD, THREADS_Y = TILE_M / PER_THREAD;

// Copies TILE_K terms of ROWS rows into shared memory, with zeros past the edges.
template <int ROWS>
__device__ void stage(float (&to)[TILE_K][ROWS + 1], const float* from, long long first_row,
                      int rows, int first_term, int k) {
    for (int i = threadIdx.y * THREADS_X + threadIdx.x; i < ROWS * TILE_K; i += THREADS_X * THREADS_Y) {
        long long row = first_row + i / TILE_K;
        int term = first_term + i % TILE_K;
        to[i % TILE_K][i / TILE_K] = row < rows && term < k ? from[row * k + term] : 0;
    }
}

__global__ void __launch_bounds__(THREADS_X * THREADS_Y)
tiled_gemm(const float* x, const float* w, float* out, int m, int n, int k, float alpha) {
    __shared__ float a[TILE_K][TILE_M + 1], b[TILE_K][TILE_N + 1];
    long long first_row = 1LL * blockIdx.x * TILE_M, first_column = 1LL * blockIdx.y * TILE_N;
    float total[PER_THREAD][PER_THREAD] = {};

    for (int first_term = blockIdx.z * TILE_K; first_term < k; first_term += gridDim.z * TILE_K) {
        stage<TILE_M>(a, x, first_row, m, first_term, k);
        stage<TILE_N>(b, w, first_column, n, first_term, k);
        __syncthreads();
        for (int term = 0; term < TILE_K; term++)
            for (int i = 0; i < PER_THREAD; i++)
                for (int j = 0; j < PER_THREAD; j++)
                    total[i][j] += a[term][threadIdx.y + i * THREADS_Y] * b[term][threadIdx.x + j * THREADS_X];
        __syncthreads();
    }

    for (int i = 0; i < PER_THREAD; i++)
        for (int j = 0; j < PER_THREAD; j++) {
            long long row = first_row + threadIdx.y + i * THREADS_Y;
            long long column = first_column + threadIdx.x + j * THREADS_X;
            if (row >= m || column >= n) continue;
            if (gridDim.z == 1) out[row * n + column] = alpha * total[i][j];
            else atomicAdd(&out[row * n + column], alpha * total[i][j]);
        }
}
