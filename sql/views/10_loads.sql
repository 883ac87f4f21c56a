CREATE OR REPLACE VIEW loads AS
SELECT
    load_id, loaded_at, source, target, date,
    sum(timings)::BIGINT AS timings,
    sum(CASE WHEN is_valid THEN row_count - timings ELSE 0 END)::BIGINT AS failures,
    sum(CASE WHEN is_valid THEN 0 ELSE row_count END)::BIGINT AS quarantined
FROM load_summaries
GROUP BY load_id, loaded_at, source, target, date;

COMMENT ON VIEW loads IS 'One row per load (a round or an imported file), target and date.';
