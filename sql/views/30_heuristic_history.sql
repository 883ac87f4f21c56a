CREATE OR REPLACE VIEW heuristic_history AS
SELECT
    trained_at, target, op, family, policy_id, verdict, reason,
    is_adopted
        AND trained_at = max(trained_at) FILTER (is_adopted OR verdict = 'retired') OVER same_family
        AS is_current,
    (document ->> '$.data.rows')::BIGINT AS training_rows,
    (document ->> '$.data.problems')::BIGINT AS training_problems,
    (document -> '$.data.versions')::VARCHAR[] AS versions,
    (document ->> '$.scores.policy.scored')::BIGINT AS scored_problems,
    (document ->> '$.scores.policy.unscored')::BIGINT AS unscored_problems,
    (document ->> '$.scores.policy.geomean')::DOUBLE AS efficiency,
    (document ->> '$.scores.policy.p10')::DOUBLE AS efficiency_p10,
    (document ->> '$.scores.model.geomean')::DOUBLE AS model_efficiency,
    (document ->> '$.scores.ck_rule.geomean')::DOUBLE AS ck_rule_efficiency,
    document -> '$.scores' AS scores,
    document ->> '$.rule' AS rule,
    is_adopted,
    verdict = 'held' AND trained_at = max(trained_at) OVER same_family AS is_held
FROM (SELECT *, verdict NOT IN ('rejected', 'held', 'retired') AS is_adopted FROM policies)
WINDOW same_family AS (PARTITION BY target, family);

COMMENT ON VIEW heuristic_history IS
'One row per verdict on a policy, such as promoted, rejected, kept or held.';
