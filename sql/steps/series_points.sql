-- One row per instance, day and version of one device, for each method and for its failures.
WITH ours AS NOT MATERIALIZED (
    FROM measurements
    WHERE target = $target AND device IS NOT DISTINCT FROM $device
        AND quarantine_reason IS NULL AND NOT date_assumed AND disturbed IS NOT TRUE
        AND status <> 'skipped'  -- that says how much memory was free, not what the kernel does
),
dated AS (
    -- An old date timed today is evidence of today. Two scans, so that each skips the history.
    SELECT *, measured_at::DATE AS day FROM ours WHERE measured_at >= $since AND measured_at < $until
    UNION ALL
    SELECT *, date FROM ours WHERE measured_at IS NULL AND date >= $since AND date < $until
),
marked AS (
    SELECT *, status <> 'ok' AS failed, coalesce(contains(notes, $again), false) AS is_again
    FROM dated
),
points AS (
    SELECT
        family, problem, config, day, version, failed,
        CASE WHEN NOT failed THEN method END AS method,
        -- A spike only ever adds time, so of two timings the faster one counts.
        least(
            quantile_disc(time_us, 0.5) FILTER (NOT is_again), min(time_us) FILTER (is_again)
        ) AS time_us,
        bool_or(is_again) AND NOT bool_and(is_again) AS repeated,
        bool_or(status = 'wrong') AS is_wrong,
        -- Our runner samples configs, so its best time of a day says nothing of the problem's.
        bool_or(method = 'cold' OR source LIKE '%/round-%.jsonl') AS is_sampled,
        min(row_id) AS row_id,
        min(measured_at) AS measured_at, min(load_id) AS load_id, min(line) AS line
    FROM marked
    GROUP BY ALL
),
versions AS (
    -- Version names have no order, so those of one day go by when they were timed, or else stored.
    SELECT
        family, day, version,
        row_number() OVER (ORDER BY min(measured_at), min((load_id, line)), version) AS position
    FROM points
    GROUP BY family, day, version
)
SELECT
    md5_number_lower(concat_ws(chr(31), $target, $device, points.family, problem, config)) AS subject,
    regexp_matches(config, $solution_axis) AS has_id,
    CASE WHEN is_sampled IS NOT TRUE THEN
        md5_number_lower(concat_ws(chr(31), $target, $device, points.family, has_id, problem))
    END AS problem,
    epoch_us(points.day::TIMESTAMP) - 1
        + dense_rank() OVER (PARTITION BY points.family, problem, points.day ORDER BY position) AS tick,
    points.family, points.version, method, time_us, repeated, failed, is_wrong,
    row_id::VARCHAR AS row_id
FROM points JOIN versions
    ON (points.family, points.day) = (versions.family, versions.day)
    AND points.version IS NOT DISTINCT FROM versions.version;
