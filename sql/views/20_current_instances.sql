CREATE OR REPLACE VIEW current_instances AS
WITH valid AS NOT MATERIALIZED (
    SELECT * FROM measurements WHERE quarantine_reason IS NULL
),
versions AS (
    -- Version names have no order, so the newest is the one that was timed last.
    SELECT
        target, family, dtype, layout, version,
        row_number() OVER newest_first - 1 AS age,
        first_value(count(*)) OVER newest_first AS rows_of_newest
    FROM valid
    GROUP BY target, family, dtype, layout, version
    WINDOW newest_first AS (
        PARTITION BY target, family, dtype, layout
        ORDER BY max(coalesce(measured_at, date)) DESC, max(loaded_at) DESC, version DESC
    )
),
by_version AS (
    SELECT
        target, op, family, dtype, layout, m, n, k, batch, problem,
        config, tile_m, tile_n, tile_k, split_k, version, age,
        max(occupancy) AS occupancy,
        -- One wrong answer outweighs any number of timings; one timing outweighs other failures.
        CASE
            WHEN bool_or(status = 'wrong') THEN 'wrong'
            WHEN bool_or(status = 'ok') THEN 'ok'
            ELSE min(status)
        END AS status,
        -- Median, because one disturbed day would drag a mean.
        CASE WHEN NOT bool_or(status = 'wrong') THEN median(time_us) END AS time_us,
        count(time_us) AS timings,
        sum(len(samples_us))::BIGINT AS samples,
        any_value(flops) AS flops,
        max(date) AS date
    FROM valid JOIN versions USING (target, family, dtype, layout, version)
    WHERE age = 0 OR rows_of_newest < 1000  -- older versions fill in while the newest has few rows
    GROUP BY ALL
)
SELECT * FROM by_version
QUALIFY age = min(age) OVER (PARTITION BY target, family, problem, config);

COMMENT ON VIEW current_instances IS
'One row per target and instance, at the newest version that timed it. Training reads this.';
