CREATE SCHEMA IF NOT EXISTS internal;

CREATE OR REPLACE VIEW internal.current_summaries AS
WITH releases AS (
    -- Version names have no order, so the newest is the one that was timed last.
    SELECT
        release_key,
        row_number() OVER newest_first - 1 AS age,
        -- Older versions fill in while the newest has few rows.
        first_value(sum(row_count)) OVER newest_first < 1000 AS is_filled_in
    FROM load_summaries
    WHERE is_valid
    GROUP BY target, family, dtype, layout, version, release_key
    WINDOW newest_first AS (
        PARTITION BY target, family, dtype, layout
        ORDER BY max(last_timed_at) DESC, max(loaded_at) DESC, version DESC
    )
    QUALIFY age = 0 OR is_filled_in
),
in_use AS NOT MATERIALIZED (
    FROM instance_summaries JOIN releases USING (release_key) WHERE prevails
),
retimed AS (
    SELECT instance_key, min(age) AS least_age
    FROM in_use
    WHERE is_filled_in
        AND instance_key IN (SELECT instance_key FROM in_use WHERE has_other_versions AND is_filled_in)
    GROUP BY ALL
)
SELECT
    problem_key, target, op, family, dtype, layout, m, n, k, batch, problem,
    config, tile_m, tile_n, tile_k, split_k, version, age, occupancy,
    status, method, disturbed, time_us, timings, samples, flops, bytes_moved, date
FROM in_use LEFT JOIN retimed USING (instance_key)
WHERE age = coalesce(least_age, age);

COMMENT ON VIEW internal.current_summaries IS
'Not public: current_instances, with the key that best_configs groups by.';

CREATE OR REPLACE VIEW current_instances AS
SELECT * EXCLUDE (problem_key) FROM internal.current_summaries;

COMMENT ON VIEW current_instances IS
'One row per target, instance and method, at the newest version that timed it. Training reads this.';
