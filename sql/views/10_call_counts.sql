CREATE OR REPLACE VIEW call_counts AS
SELECT target, suite, problem, weight AS calls
FROM suite_weights
QUALIFY recorded_at = max(recorded_at) OVER (PARTITION BY target, suite);

COMMENT ON VIEW call_counts IS
'One row per target, suite of your own and problem: its weight in sampling and in scores.';
