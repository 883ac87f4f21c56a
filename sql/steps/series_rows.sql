-- Copies the measurement of each event that was just raised, so that no view scans `measurements`.
INSERT INTO series_rows BY NAME
WITH dated AS (
    FROM measurements WHERE measured_at >= $since AND measured_at < $until
    UNION ALL
    FROM measurements WHERE measured_at IS NULL AND date >= $since AND date < $until
)
SELECT
    row_id, raised, target, device, measured_at, cu_count, host, op, family, dtype, layout,
    m, n, k, batch, problem, config, tile_m, tile_n, tile_k, split_k,
    CASE WHEN status <> 'ok' THEN concat_ws(': ', status, error) END AS error,
    dims_json(dims, m, n, k, batch) AS dims,
    tags_json(tags, dtype, layout, out_dtype, bias, scaling) AS tags
FROM dated
JOIN (
    SELECT DISTINCT row_id::UUID AS row_id, raised FROM new_events
    WHERE as_of = raised AND state <> 'faster'
) USING (row_id)
WHERE target = $target AND device IS NOT DISTINCT FROM $device;
