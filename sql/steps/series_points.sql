-- Returns one row per measurement of one device that counts for a series. points.py groups them.
WITH usable AS NOT MATERIALIZED (
    FROM measurements
    WHERE target = $target AND device IS NOT DISTINCT FROM $device AND branch IS NULL
        AND quarantine_reason IS NULL AND NOT date_assumed AND disturbed IS NOT TRUE
        AND status <> 'skipped'  -- a skip reflects the free memory, not the kernel
),
dated AS (
    -- A row counts for the day on which it was timed. With two scans, each can skip the history.
    SELECT *, measured_at::DATE AS day FROM usable
    WHERE measured_at >= $since AND measured_at < $until
    UNION ALL
    SELECT *, date FROM usable WHERE measured_at IS NULL AND date >= $since AND date < $until
)
SELECT
    md5_number_lower(concat_ws(chr(31), $target, $device, family, problem, config)) AS subject,
    regexp_matches(config, $solution_axis) AS has_solution_id,
    md5_number_lower(concat_ws(chr(31), $target, $device, family, has_solution_id, problem))
        AS problem_subject,
    hash(family, problem) AS problem_hash,  -- never stored
    epoch_us(day::TIMESTAMP) AS day,
    family, version, time_us, measured_at, loaded_at, line,
    status <> 'ok' AS failed,
    status = 'wrong' AS is_wrong,
    CASE WHEN status = 'ok' THEN method END AS method,
    coalesce(contains(notes, $retimed_note), false) AS is_retimed,
    -- Our runner samples configs, so its best time of a day is not the problem's best time.
    coalesce(dated.method = 'cold' OR is_run_journal(source), false) AS is_sampled,
    row_id::VARCHAR AS row_id
FROM dated;
