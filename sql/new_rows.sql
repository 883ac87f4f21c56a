-- The rows of `incoming` that `measurements` lacks, each with its identity.
-- The identity is stored, so what goes into it can never change.
WITH described AS (
    SELECT
        *,
        to_json([
            target, CASE WHEN NOT date_assumed THEN date::VARCHAR END, epoch_us(measured_at)::VARCHAR,
            version, host, family, problem, config, status, printf('%.6e', time_us), raw
        ]) AS statement
    FROM incoming
),
identified AS (
    -- A file may truly hold the same timing twice, so repeats are numbered.
    SELECT
        md5(statement || row_number() OVER (PARTITION BY statement ORDER BY line))::UUID AS row_id,
        * EXCLUDE (statement)
    FROM described
)
SELECT * FROM identified
ANTI JOIN (
    SELECT row_id FROM measurements
    WHERE date_assumed OR date IS NULL OR date IN (SELECT DISTINCT date FROM incoming)
) USING (row_id)
ORDER BY line;
