CREATE OR REPLACE VIEW withdrawals AS
SELECT
    decided_at AS withdrawn_at, reason,
    subject ->> 'load_id' AS load_id,
    subject ->> 'source' AS source,
    target,
    (subject ->> 'date')::DATE AS date,
    (subject ->> 'timings')::BIGINT AS timings,
    (subject ->> 'failures')::BIGINT AS failures,
    (subject ->> 'quarantined')::BIGINT AS quarantined,
    subject ->> 'branch' AS branch
FROM decisions
WHERE kind = 'withdrawn';

COMMENT ON VIEW withdrawals IS
'One row per withdrawn load, target and date. Its rows are in no other view.';
