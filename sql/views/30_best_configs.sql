CREATE OR REPLACE VIEW best_configs AS
WITH fastest AS (
    SELECT problem_key, min(time_us) AS time_us, count(*) AS candidates
    FROM internal.current_summaries
    WHERE time_us IS NOT NULL
    GROUP BY ALL
)
SELECT
    target, op, family, dtype, layout, m, n, k, batch, problem,
    config, tile_m, tile_n, tile_k, split_k,
    time_us, flops / time_us / 1e6 AS tflops, method, disturbed,
    candidates,  -- with few, the true best was probably never timed
    flops, bytes_moved, version, date
FROM internal.current_summaries JOIN fastest USING (problem_key, time_us)
QUALIFY row_number() OVER (PARTITION BY target, problem_key ORDER BY config) = 1;

COMMENT ON VIEW best_configs IS
'One row per target, family, problem and method: its fastest timed config.';
