/* A test double of the HIP runtime, hipBLAS(Lt) and hipFFT. Device memory is the host's, and work is
 * handed to work.py in the Python process that loaded this. By its clock each piece of work takes
 * 2 ms and a pair of events 0.5 ms, which only exercises the runner's control flow and arithmetic. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, INVALID = 1, NO_DEVICE = 100, INVALID_HANDLE = 400, NOT_READY = 600 };
static const size_t MEMORY = 256 << 20;
typedef long long i64;
static unsigned calls;

/* Declared here, so that building needs no Python headers. */
int PyGILState_Ensure(void);
void PyGILState_Release(int), PyErr_Print(void);
void *PyImport_ImportModule(const char *), *PyObject_GetAttrString(void *, const char *);
void *Py_VaBuildValue(const char *, va_list), *PyObject_CallObject(void *, void *);

static int work(const char *name, const char *format, ...) {
    calls++;
    va_list arguments;
    va_start(arguments, format);
    int state = PyGILState_Ensure();
    void *module = PyImport_ImportModule("tests.gpu_runner.hip_double.work");
    void *function = module ? PyObject_GetAttrString(module, name) : NULL;
    void *result = function ? PyObject_CallObject(function, Py_VaBuildValue(format, arguments)) : NULL;
    if (!result) PyErr_Print();
    PyGILState_Release(state);
    va_end(arguments);
    return result ? OK : INVALID;
}

static int handle(void **out) { *out = malloc(1); return OK; }

/* There are DOUBLE_GPUS devices, unless HIP_VISIBLE_DEVICES selects one. */
int hipGetDeviceCount(int *count) {
    const char *gpus = getenv("HIP_VISIBLE_DEVICES") ? NULL : getenv("DOUBLE_GPUS");
    *count = *getenv("DOUBLE_ARCH") ? atoi(gpus ? gpus : "1") : 0;
    return *count ? OK : NO_DEVICE;
}
int hipDeviceGetPCIBusId(char *text, int size, int device) {
    const char *only = getenv("HIP_VISIBLE_DEVICES");
    snprintf(text, size, "0000:%02x:00.0", only ? atoi(only) : device);
    return OK;
}
int hipRuntimeGetVersion(int *version) { *version = HIP_VERSION; return OK; }
int hipGetDevicePropertiesR0600(char *properties, int device) {
    memset(properties, 0, 1472);
    strcpy(properties, "Test double");
    *(size_t *)(properties + 288) = MEMORY;
    const char *shared_kib = getenv("DOUBLE_SHARED_KIB");
    *(size_t *)(properties + 296) = atoi(shared_kib ? shared_kib : "64") << 10;
    *(int *)(properties + 388) = atoi(getenv("DOUBLE_PROCESSORS"));
    sprintf(properties + 1160, "%s:sramecc+:xnack-", getenv("DOUBLE_ARCH"));
    return OK;
}

int hipMemGetInfo(size_t *available, size_t *total) { *available = *total = MEMORY; return OK; }
int hipMalloc(void **out, size_t size) { return posix_memalign(out, 256, size); }
/* A running kernel sees the host's writes only in coherent memory. */
int hipHostMalloc(void **out, size_t size, unsigned flags) { return flags & 0x40000000 ? hipMalloc(out, size) : INVALID; }
int hipFree(void *address) { free(address); return OK; }
int hipMemsetAsync(void *to, int byte, size_t size, void *stream) { memset(to, byte, size); return OK; }
int hipMemcpyAsync(void *to, void *from, size_t size, int kind, void *stream) { memcpy(to, from, size); return OK; }

int hipStreamCreate(void **out) { return handle(out); }
int hipStreamSynchronize(void *stream) { return OK; }
/* An event without NO_FENCE flushes the caches, so it must not be one that times. */
enum { NO_TIMING = 2, NO_FENCE = 0x20000000 };
typedef struct { unsigned flags, calls; } Event;
int hipEventCreateWithFlags(Event **out, unsigned flags) {
    *(*out = malloc(sizeof(Event))) = (Event){flags};
    return flags == NO_FENCE || flags == NO_TIMING ? OK : INVALID;
}
int hipEventDestroy(Event *event) { return hipFree(event); }
int hipEventRecord(Event *event, void *stream) { event->calls = calls; return OK; }
int hipEventQuery(void *event) { return NOT_READY; }
int hipEventSynchronize(void *event) { return OK; }
int hipEventElapsedTime(float *ms, Event *start, Event *stop) {
    *ms = 0.5 + 2 * (stop->calls - start->calls);
    return (start->flags | stop->flags) & NO_TIMING ? INVALID_HANDLE : OK;
}

int hipModuleLoadData(void **module, void *image) { *module = image; return OK; }
int hipModuleGetFunction(void **function, void *module, const char *name) {
    handle(function);
    return work("load", "(LLs)", *function, module, name);
}
int hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int *groups, void *function, int threads, size_t shared) {
    /* As in clr, registers are those of a whole processor, and LDS is one CU's 64 KiB. */
    *groups = shared && (64 << 10) / shared < 6 ? (64 << 10) / shared : 6;
    return OK;
}
int hipModuleLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                          unsigned bz, unsigned shared, void *stream, void **arguments, void **extra) {
    if (!stream || extra) return INVALID;
    return work("launch", "(L(III)(III)IL)", function, gx, gy, gz, bx, by, bz, shared, arguments);
}

/* This hiprtc compiles nothing: the test fills the build cache. */
int hiprtcVersion(int *major, int *minor) { *major = 9, *minor = 0; return OK; }

/* In ROCm 6 the calls that take a hipDataType have a suffix. */
#if HIP_VERSION < 70000000
#define hipblasGemmEx hipblasGemmEx_v2
#define hipblasGemmStridedBatchedEx hipblasGemmStridedBatchedEx_v2
#endif
int hipblasCreate(void **out) { return handle(out); }
int hipblasSetStream(void *blas, void *stream) { return stream ? OK : INVALID; }
int hipblasGemmStridedBatchedEx(void *blas, int op_a, int op_b, int m, int n, int k, float *alpha,
                                void *a, int a_type, int lda, i64 a_stride,
                                void *b, int b_type, int ldb, i64 b_stride, float *beta,
                                void *c, int c_type, int ldc, i64 c_stride, int batch, int compute, int algorithm) {
    if (*alpha != 1 || *beta != 0) return INVALID;
    return work("gemm", "(iiii(iLiiL)(iLiiL)(iLiiL))", m, n, k, batch, op_a, a, a_type, lda, a_stride,
                op_b, b, b_type, ldb, b_stride, 111, c, c_type, ldc, c_stride);
}
int hipblasGemmEx(void *blas, int op_a, int op_b, int m, int n, int k, float *alpha, void *a, int a_type, int lda,
                  void *b, int b_type, int ldb, float *beta, void *c, int c_type, int ldc, int compute, int algorithm) {
    return hipblasGemmStridedBatchedEx(blas, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0,
                                       beta, c, c_type, ldc, 0, 1, compute, algorithm);
}

/* Each descriptor of hipBLASLt is a table of its attributes here, by their numbers. */
enum { ATTRIBUTES = 40, BATCH_COUNT = 0, TYPE = 2, ROWS = 4, COLUMNS = 5, LEADING = 6, MAX_WORKSPACE = 1 };
typedef struct { int index, rest[3]; size_t max_workspace, workspace; int state; float waves; int reserved[4]; } Result;
static int describe(i64 **out) { *out = calloc(ATTRIBUTES, sizeof(i64)); return OK; }
static int set(i64 *table, int attribute, void *value, size_t size) { memcpy(table + attribute, value, size); return OK; }
int hipblasLtCreate(void **out) { return handle(out); }
int hipblasLtGetVersion(void *lt, int *version) { *version = 100200; return OK; }
int hipblasLtGetGitRevision(void *lt, char *revision) { strcpy(revision, "de5c1aebb6"); return OK; }
int hipblasLtMatmulDescCreate(i64 **out, int compute, int scale) { return compute == 2 && !scale ? describe(out) : INVALID; }
int hipblasLtMatmulPreferenceCreate(i64 **out) { return describe(out); }
int hipblasLtMatrixLayoutCreate(i64 **out, int type, i64 rows, i64 columns, i64 leading) {
    describe(out);
    (*out)[BATCH_COUNT] = 1, (*out)[TYPE] = type, (*out)[ROWS] = rows, (*out)[COLUMNS] = columns, (*out)[LEADING] = leading;
    return OK;
}
int hipblasLtMatmulDescSetAttribute(i64 *to, int name, void *value, size_t size) { return set(to, name, value, size); }
int hipblasLtMatmulPreferenceSetAttribute(i64 *to, int name, void *value, size_t size) { return set(to, name, value, size); }
int hipblasLtMatrixLayoutSetAttribute(i64 *to, int name, void *value, size_t size) { return set(to, name, value, size); }
int hipblasLtMatmulDescDestroy(i64 *table) { return hipFree(table); }
int hipblasLtMatmulPreferenceDestroy(i64 *table) { return hipFree(table); }
int hipblasLtMatrixLayoutDestroy(i64 *table) { return hipFree(table); }
/* A problem whose D has r rows has the solutions 100 r to 100 r + 2. The last needs a workspace. */
int hipblasLtMatmulAlgoGetHeuristic(void *lt, i64 *operation, i64 *a, i64 *b, i64 *c, i64 *d, i64 *preference,
                                    int wanted, Result *results, int *count) {
    int fitting = preference[MAX_WORKSPACE] >= 4096 ? 3 : 2;
    for (*count = 0; *count < wanted && *count < fitting; ++*count)
        results[*count] = (Result){.index = 100 * d[ROWS] + *count, .workspace = *count == 2 ? 4096 : 0};
    return OK;
}
int hipblasLtMatmul(void *lt, i64 *operation, float *alpha, void *a, i64 *a_layout, void *b, i64 *b_layout, float *beta,
                    void *c, i64 *c_layout, void *d, i64 *d_layout, int *index, void *workspace, size_t size, void *stream) {
    if (*alpha != 1 || *beta != 0 || !stream || *index / 100 != d_layout[ROWS]) return INVALID;
    if (*index % 100 == 2 && size < 4096) return INVALID;
    memset(workspace, 0, size);
    return work("matmul", "(L(LL)(LL)(LL))", operation, a, a_layout, b, b_layout, d, d_layout);
}

int hipfftCreate(void **out) { return handle(out); }
int hipfftDestroy(void *plan) { return work("destroy_plan", "(L)", plan); }
int hipfftSetAutoAllocation(void *plan, int automatic) { return automatic ? INVALID : OK; }
int hipfftSetStream(void *plan, void *stream) { return stream ? OK : INVALID; }
int hipfftSetWorkArea(void *plan, void *area) { memset(area, 0, 4096); return OK; }
int hipfftMakePlanMany64(void *plan, int rank, i64 *n, i64 *inembed, i64 istride, i64 idist,
                         i64 *onembed, i64 ostride, i64 odist, int type, i64 batch, size_t *workspace) {
    *workspace = 4096;
    if (n[0] == 13) return 12; /* HIPFFT_PARSE_ERROR, for a plan that rocFFT cannot make */
    return work("make_plan", "(LiL(LLL)(LLL)iL)", plan, rank, n, inembed, istride, idist, onembed, ostride, odist, type, batch);
}
static int transform(void *plan, int type, void *in, void *out, int direction) {
    return work("transform", "(LiLLi)", plan, type, in, out, direction);
}
int hipfftExecC2C(void *plan, void *in, void *out, int direction) { return transform(plan, 0x29, in, out, direction); }
int hipfftExecZ2Z(void *plan, void *in, void *out, int direction) { return transform(plan, 0x69, in, out, direction); }
int hipfftExecR2C(void *plan, void *in, void *out) { return transform(plan, 0x2a, in, out, -1); }
int hipfftExecD2Z(void *plan, void *in, void *out) { return transform(plan, 0x6a, in, out, -1); }
int hipfftExecC2R(void *plan, void *in, void *out) { return transform(plan, 0x2c, in, out, 1); }
int hipfftExecZ2D(void *plan, void *in, void *out) { return transform(plan, 0x6c, in, out, 1); }
