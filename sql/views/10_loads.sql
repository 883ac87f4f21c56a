CREATE OR REPLACE VIEW loads AS
SELECT
    load_id, loaded_at, source, target, date,
    sum(timings)::BIGINT AS timings,
    sum(if(is_valid, row_count - timings, 0))::BIGINT AS failures,
    sum(if(is_valid, 0, row_count))::BIGINT AS quarantined
FROM load_summaries
GROUP BY load_id, loaded_at, source, target, date;

COMMENT ON VIEW loads IS 'One row per load (a round or an imported file), target and date.';
