CREATE OR REPLACE VIEW failures AS
SELECT
    date, measured_at, target, arch, cu_count, device, host, version,
    op, family, dtype, out_dtype, layout, bias, scaling, m, n, k, batch, problem,
    config, tile_m, tile_n, tile_k, split_k,
    status, error, driver, compiler, notes, source, line, load_id,
    dims_json(dims, m, n, k, batch) AS dims,
    tags_json(tags, dtype, layout, out_dtype, bias, scaling) AS tags
FROM measurements
WHERE status <> 'ok' AND quarantine_reason IS NULL AND branch IS NULL;

COMMENT ON VIEW failures IS
'One row per attempt that gave no timing: crashed, timed_out, wrong, unsupported or skipped.';
