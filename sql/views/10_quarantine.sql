CREATE OR REPLACE VIEW quarantine AS
SELECT
    quarantine_reason AS reason, source, line, raw,
    date, target, version, op, family, dtype, layout, m, n, k, batch, problem, config,
    status, time_us, load_id, branch,
    dims_json(dims, m, n, k, batch) AS dims,
    tags_json(tags, dtype, layout, out_dtype, bias, scaling) AS tags
FROM measurements
WHERE quarantine_reason IS NOT NULL;

COMMENT ON VIEW quarantine IS 'One row per row that failed validation. No other view has these rows.';
