-- One narrow row per measurement of one device that counts for a series. points.py groups them.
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
)
SELECT
    md5_number_lower(concat_ws(chr(31), $target, $device, family, problem, config)) AS subject,
    regexp_matches(config, $solution_axis) AS has_id,
    md5_number_lower(concat_ws(chr(31), $target, $device, family, has_id, problem)) AS problem_id,
    hash(family, problem) AS of_problem,  -- never stored
    epoch_us(day::TIMESTAMP) AS day,
    family, version, time_us, measured_at, loaded_at, line,
    status <> 'ok' AS failed,
    status = 'wrong' AS is_wrong,
    CASE WHEN status = 'ok' THEN method END AS method,
    coalesce(contains(notes, $again), false) AS is_again,
    -- Our runner samples configs, so its best time of a day says nothing of the problem's.
    coalesce(dated.method = 'cold' OR source LIKE '%/round-%.jsonl', false) AS is_sampled,
    row_id::VARCHAR AS row_id
FROM dated;
