CREATE SCHEMA IF NOT EXISTS internal;

-- One row per finding or suspect, as it stands now.
CREATE OR REPLACE VIEW internal.latest_events AS
WITH latest AS (
    SELECT
        *,
        left(md5(concat_ws(' ', target, device, kind, subject, method)), 10) AS series_id,
        make_timestamp(onset)::DATE AS date,
        onset % 86400000000 AS version_of_day
    FROM main.series_events AS event
    -- With a join in place of a window, a filter on `state` can skip a year's thousands of spikes.
    ANTI JOIN main.series_events AS later
        ON (later.target, later.subject, later.kind) = (event.target, event.subject, event.kind)
        AND later.device IS NOT DISTINCT FROM event.device
        AND later.method IS NOT DISTINCT FROM event.method
        AND later.as_of > event.as_of
        -- A later event with the same onset also replaces a cleared suspect.
        AND (later.raised = event.raised OR (later.onset = event.onset AND event.state = 'cleared'))
),
named AS (
    SELECT
        *,
        series_id || strftime(date, '-%Y%m%d')
            || CASE WHEN version_of_day > 0 THEN '.' || version_of_day ELSE '' END AS id
    FROM latest
    WHERE state <> 'faster' AND NOT muted
),
accepted AS (
    -- An acceptance still holds if rows imported later show that the slowdown began earlier.
    SELECT left(subject ->> 'id', 10) AS series_id, max(subject ->> 'id') AS accepted_id
    FROM main.decisions WHERE kind = 'accept' GROUP BY 1
)
SELECT
    id, kind, CASE WHEN state = 'open' AND id <= accepted_id THEN 'accepted' ELSE state END AS status,
    date, CASE WHEN about.measured_at::DATE = date THEN about.measured_at END AS measured_at,
    event.target, cu_count, event.device, host, version,
    CASE WHEN subject <> 0 OR event.family IS NOT NULL THEN op END AS op,
    CASE WHEN subject <> 0 THEN about.family ELSE event.family END AS family,
    CASE WHEN subject <> 0 THEN
        COLUMNS('^(dtype|layout|m|n|k|batch|problem|config|tile_.|split_k)$')
    END AS '\0',
    method,
    exp(list_median(sizes)) AS slowdown,
    CASE WHEN subject <> 0 THEN exp(baseline) END AS baseline_us,
    CASE WHEN subject <> 0 THEN exp(baseline + list_median(sizes)) END AS time_us,
    greatest(len(members), 1) AS series,
    make_timestamp(last_good)::DATE AS last_good_date,
    last_good_version,
    version AS first_bad_version,
    make_timestamp(recovered)::DATE AS recovered_date,
    error,
    gradual,
    CASE WHEN subject <> 0 THEN COLUMNS('^(dims|tags)$') END AS '\0',
    state,
    CASE WHEN subject <> 0 THEN [subject] ELSE members END AS subjects,
    CASE WHEN subject <> 0 THEN [baseline] ELSE member_baselines END AS baselines
FROM named AS event
JOIN main.series_rows AS about ON about.row_id = event.row_id::UUID
LEFT JOIN accepted USING (series_id);

CREATE OR REPLACE VIEW regressions AS
SELECT * EXCLUDE (state, subjects, baselines) FROM internal.latest_events
WHERE state IN ('open', 'recovered');

COMMENT ON VIEW regressions IS
'One row per confirmed finding: a series or a whole device that became slower, or began to fail.';

CREATE OR REPLACE VIEW suspects AS
SELECT * EXCLUDE (state, subjects, baselines) FROM internal.latest_events
WHERE state IN ('waiting', 'cleared');

COMMENT ON VIEW suspects IS 'One row per slow measurement that no later one has confirmed.';

CREATE OR REPLACE VIEW finding_history AS
WITH members AS (
    SELECT id, method, series, unnest(subjects) AS subject, unnest(baselines) AS baseline
    FROM internal.latest_events
)
SELECT
    id, make_timestamp(tick)::DATE AS date, min(version) AS version,
    CASE WHEN series = 1 THEN min(time_us) END AS time_us,
    median(time_us / exp(baseline)) AS slowdown
FROM members JOIN series_points AS point
    ON point.subject = members.subject AND point.method IS NOT DISTINCT FROM members.method
WHERE time_us IS NOT NULL
GROUP BY id, series, tick;

COMMENT ON VIEW finding_history IS 'One row per finding or suspect, and point of its series.';
