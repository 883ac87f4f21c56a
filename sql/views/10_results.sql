CREATE OR REPLACE VIEW results AS
SELECT
    date, measured_at, target, arch, cu_count, device, host, version,
    op, family, dtype, out_dtype, layout, bias, scaling, m, n, k, batch, problem,
    config, tile_m, tile_n, tile_k, split_k, occupancy,
    time_us, flops / time_us / 1e6 AS tflops,
    -- A median's standard error is that of a mean times sqrt(pi / 2).
    list_stddev_samp(samples_us) * sqrt(pi() / 2 / len(samples_us)) AS time_error_us,
    samples_us, method, disturbed IS TRUE AS disturbed, rel_error,
    driver, compiler, notes, date_assumed, source, line, load_id,
    dims_json(dims, m, n, k, batch) AS dims,
    tags_json(tags, dtype, layout, out_dtype, bias, scaling) AS tags,
    programs, flops, bytes_moved
FROM measurements
WHERE status = 'ok'  -- a fast wrong answer must never win
    AND quarantine_reason IS NULL AND branch IS NULL;

COMMENT ON VIEW results IS 'One row per valid timing of an instance, in the main history.';
