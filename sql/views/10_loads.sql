CREATE OR REPLACE VIEW loads AS
SELECT
    load_id, loaded_at, source, target, date,
    sum(timings)::BIGINT AS timings,
    sum(row_count - timings - quarantined)::BIGINT AS failures,
    sum(quarantined)::BIGINT AS quarantined,
    branch
FROM load_summaries
GROUP BY load_id, loaded_at, source, target, date, branch;

COMMENT ON VIEW loads IS 'One row per load (a round or an imported file), target and date.';
