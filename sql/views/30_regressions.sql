CREATE OR REPLACE VIEW regressions AS
WITH daily AS (
    SELECT
        target, device, family, problem, config,
        coalesce(measured_at::DATE, date) AS day,  -- an old date timed today is evidence of today
        median(time_us) AS time_us,
        arg_max(
            struct_pack(
                measured_at, cu_count, host, version, op, dtype, layout,
                m, n, k, batch, tile_m, tile_n, tile_k, split_k
            ),
            coalesce(measured_at, date)
        ) AS facts
    FROM results
    WHERE NOT date_assumed
    GROUP BY ALL
),
compared AS (
    SELECT
        *,
        median(time_us) OVER earlier AS baseline_us,
        max(time_us) OVER earlier AS slowest_earlier_us,
        count(*) OVER earlier AS earlier_days,
        lag(time_us) OVER series AS previous_us,
        lead(time_us) OVER series AS next_us
    FROM daily
    WINDOW
        series AS (PARTITION BY target, device, family, problem, config ORDER BY day),
        earlier AS (series ROWS BETWEEN 7 PRECEDING AND 1 PRECEDING)
)
SELECT
    day AS date, target, device, family, problem, config, unnest(facts),
    baseline_us, time_us, least(time_us, next_us) / baseline_us AS slowdown
FROM compared
WHERE earlier_days >= 3
    -- The next timing must agree, since one slow day is usually a busy machine.
    AND time_us > 1.08 * baseline_us AND next_us > 1.08 * baseline_us
    -- A noisy series must also leave its own range.
    AND least(time_us, next_us) > slowest_earlier_us
    AND previous_us <= 1.08 * baseline_us;

COMMENT ON VIEW regressions IS
'One row per instance and day on which it became over 8% slower, and still was when next timed.';
