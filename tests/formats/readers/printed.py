"""Small outputs of each tool, laid out as it prints them. The timings are made up."""

import json

CK_UNIVERSAL = "DeviceGemmXdlUniversal<Default, RCR> BlkSize: 256, BlkTile: 32x64x128, WaveMap: 1x1"
CK_PLAIN = "DeviceGemmXdl<256, 128, 64, 4, 8, 32, 32, 2, 2> PipelineVersion: v1"
CK_CONV = "DeviceGroupedConvBwdWeight_Xdl_CShuffle<64, 32, 64, 4, Default, 8, 1, 2>"
CK_TENSORS = (
    "a_m_k: dim 2, lengths {100, 500}, strides {500, 1}\n"
    "b_k_n: dim 2, lengths {500, 200}, strides {1, 500}\n"
    "c_m_n: dim 2, lengths {100, 200}, strides {200, 1}"
)
CK_CONV_TENSORS = (
    "input: dim 5, lengths {2, 4, 8, 14, 14}, strides {8, 3136, 1, 224, 16}\n"
    "weight: dim 5, lengths {2, 16, 8, 3, 3}, strides {1152, 72, 1, 24, 8}\n"
    "output: dim 5, lengths {2, 4, 16, 7, 7}, strides {16, 1568, 1, 224, 32}"
)
CK_ERROR = "Error: Incorrect results!  out[0] != ref[0]: 1 != 2\nmax err: 1, number of errors: 9"


def ck_perf(name=CK_UNIVERSAL, split=None, ms=0.01, widths=(2, 2, 2), lead="Perf:"):
    moved = widths[0] * 100 * 500 + widths[1] * 500 * 200 + widths[2] * 100 * 200
    figures = f"{ms} ms, {0.02 / ms:g} TFlops, {moved / ms / 1e6:g} GB/s"
    return f"{lead} {figures}, {name}" + (f", KBatch {split}" if split else "")


def ck_best(name=CK_UNIVERSAL, split=None, dtype="f16", **figures):
    batches = f" KBatch = {split}" if split else ""
    lead = (
        f"Best Perf for datatype = {dtype} ALayout =  RowMajor BLayout =  ColumnMajor M = 100 "
        f"N = 200 K = 500 StrideA = 500 StrideB = 500 StrideC = 200{batches} :"
    )
    return ck_perf(name, lead=lead, **figures)


def ck_conv_perf(split, name=CK_CONV):
    return f"Perf: 0.01 ms, 0.0903168 TFlops, 4.224 GB/s, {name}, SplitK {split}"


TILE_NAME = "gemm_fp16_rcr_mem_default_interwave_True_False_False_True_64x32x128_2x2x1_16x16x32"
TILE_PROBLEM = {
    "split_k": 3, "m": 100, "n": 200, "k": 500, "stride_a": 500,
    "dtype_a": "fp16", "dtype_b": "fp16", "dtype_acc": "fp32", "dtype_c": "fp16",
    "layout_a": "RowMajor", "layout_b": "ColumnMajor", "layout_c": "RowMajor",
}  # fmt: skip
TILE_CSV = (
    f"rocm_version,device_name,{','.join(TILE_PROBLEM)},name,"
    "latency(ms),tflops(TFlops),bandwidth(GB/s),metric\n"
    f"6.4.1,gfx950,{','.join(map(str, TILE_PROBLEM.values()))},{TILE_NAME},0.0040,5.0,85.0,latency"
)


def tile_json(name=TILE_NAME, figures=(0.0, 5.0, 85.0), indent=1, **problem):
    keys = "latency(ms)", "tflops(TFlops)", "bandwidth(GB/s)"
    result = dict(zip(keys, figures, strict=True))
    whole = {"name": name, "problem": TILE_PROBLEM | problem, "perf_result": result}
    return json.dumps(whole, indent=indent)


SOLUTION = "Cijk_Alik_Bljk_HHS_BH_Bias_MT64x32x16_GSU3_ISA942_WGM8"
CLIENT_HEADER = (
    "run,problem-progress,solution-progress,operation,problem-sizes,bias-type,factor-dim,"
    "activation-type,solution,validation,time-us,gflops,empty,total-gran,tiles-per-cu,num-cus,"
    "enqueue-time"
)


def client_row(outcome="PASSED,10,4000,,-nan,0,80,2025-02-03 04:05:06.5", name=SOLUTION):
    problem = 'Contraction_l_Alik_Bljk_Cijk_Dijk,"(100,200,2,500)",None,0,None'
    return f"0,0/0,1/9,{problem},{name},{outcome}"


BENCH = {
    "transA": "T", "transB": "N", "batch_count": 1, "m": 100, "n": 200, "k": 500, "lda": 500,
    "a_type": "f16_r", "b_type": "f16_r", "d_type": "f16_r", "hipblaslt-Gflops": 2000, "us": 10,
}  # fmt: skip


def bench(position=0, **columns):
    row = BENCH | columns
    return f"[{position}]:{','.join(row)}\n    {','.join(map(str, row.values()))}"


ROCBLAS = (
    "transA,transB,M,N,K,alpha,lda,beta,ldb,ldc,rocblas-Gflops,us\n"
    "N,T,100,200,500,1,100,0,200,100, 2000, 10"
)
TUNABLEOP = (
    "Validator,PT_VERSION,2.6.0\nValidator,ROCM_VERSION,6.3.1\n"
    "Validator,GCN_ARCH_NAME,gfx90a:sramecc+:xnack-\n"
    "GemmTunableOp_Half_TN,tn_100_200_500,Gemm_Rocblas_-77,0.0125"
)
WEIGHTS = "miopenConvolutionBwdWeightsAlgoDirect"
FIND_DB = (
    f"32-7-7-3x3-16-14-14-4-1x1-2x2-1x1-0-NCHW-BF16-W_g2=Quick:0.5,0,{WEIGHTS};Slow:2,64,{WEIGHTS}"
)
TOKEN = (
    "complex_forward_len_64_single_ip_batch_3_istride_1_CI_ostride_1_CI_idist_64_odist_64"
    "_ioffset_0_0_ooffset_0_0"
)
FFT_BENCH = f"Token: {TOKEN}\n\nExecution gpu time: 0.09 0.01 0.02 ms\nExecution gflops: 0.3"
FFT_DAT = f"# title: mine\n{TOKEN}\t3\t0.09\t0.01\t0.02"
