CREATE OR REPLACE VIEW best_configs AS
SELECT
    target, op, family, dtype, layout, m, n, k, batch, problem,
    config, tile_m, tile_n, tile_k, split_k,
    time_us, flops / time_us / 1e6 AS tflops,
    count(*) OVER same_problem AS candidates,  -- with few, the true best was probably never timed
    version, date
FROM current_instances
WHERE status = 'ok'
WINDOW same_problem AS (PARTITION BY target, family, problem)
QUALIFY row_number() OVER (same_problem ORDER BY time_us, config) = 1;

COMMENT ON VIEW best_configs IS 'One row per target, family and problem: its fastest timed config.';
