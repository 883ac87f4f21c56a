-- Selects the fastest rows of `current_instances`. It finds the winners from keys and times alone
-- and then fetches their other columns, which is three times quicker than reading that view.
CREATE OR REPLACE VIEW best_configs AS
WITH timed AS (
    SELECT
        target, problem_key, release_key, instance_summaries.rowid AS position,
        -- A tiny multiple of the key breaks ties, so that the order of loading never does.
        time_us * (1 + instance_key / 1e29) AS sort_time
    FROM instance_summaries LEFT JOIN internal.retimed USING (instance_key)
    WHERE prevails AND time_us IS NOT NULL
        AND release_key = coalesce(newest_release_key, release_key)
),
by_release AS (
    SELECT
        target, problem_key, release_key,
        min(sort_time) AS sort_time, arg_min(position, timed.sort_time) AS position,
        count(*) AS candidates
    FROM timed
    GROUP BY target, problem_key, release_key
),
winners AS (
    SELECT target, arg_min(position, sort_time) AS position, sum(candidates)::BIGINT AS candidates
    FROM by_release SEMI JOIN internal.releases USING (release_key)
    GROUP BY target, problem_key
)
SELECT
    winners.target, op, family, dtype, layout, m, n, k, batch, problem,
    config, tile_m, tile_n, tile_k, split_k,
    time_us, flops / time_us / 1e6 AS tflops, method, disturbed,
    candidates,  -- with few, the true best was probably never timed
    flops, bytes_moved, version, date,
    dims_json(dims, m, n, k, batch) AS dims,
    tags_json(tags, dtype, layout, out_dtype, bias, scaling) AS tags
FROM instance_summaries JOIN winners ON instance_summaries.rowid = position;

COMMENT ON VIEW best_configs IS
'One row per target, family, problem and method: its fastest timed config.';
