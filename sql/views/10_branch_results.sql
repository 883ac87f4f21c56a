CREATE OR REPLACE VIEW branch_results AS
SELECT
    branch, date, measured_at, target, arch, cu_count, device, host, version,
    op, family, dtype, out_dtype, layout, bias, scaling, m, n, k, batch, problem,
    config, tile_m, tile_n, tile_k, split_k, occupancy, status, error,
    time_us, flops / time_us / 1e6 AS tflops, samples_us, method, disturbed IS TRUE AS disturbed,
    rel_error, driver, compiler, notes, date_assumed, source, line, load_id,
    dims_json(dims, m, n, k, batch) AS dims,
    tags_json(tags, dtype, layout, out_dtype, bias, scaling) AS tags,
    programs, flops, bytes_moved
FROM measurements
WHERE branch IS NOT NULL AND quarantine_reason IS NULL;

COMMENT ON VIEW branch_results IS
'One row per timing or failed attempt on a branch. These are not in results or failures.';
