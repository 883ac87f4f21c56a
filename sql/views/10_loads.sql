CREATE OR REPLACE VIEW loads AS
SELECT
    load_id, loaded_at, source, target, date,
    count(*) FILTER (status = 'ok' AND quarantine_reason IS NULL) AS timings,
    count(*) FILTER (status <> 'ok' AND quarantine_reason IS NULL) AS failures,
    count(quarantine_reason) AS quarantined
FROM measurements
GROUP BY ALL;

COMMENT ON VIEW loads IS 'One row per load (a round or an imported file), target and date.';
