-- The position and identity of each row of `incoming` that is neither stored nor in `taken`.
-- The identity is stored, so what goes into it can never change.
WITH described AS (
    SELECT
        position, load_id, line,
        to_json([
            target, CASE WHEN NOT date_assumed THEN date::VARCHAR END, epoch_us(measured_at)::VARCHAR,
            version, host, family, problem, config, status, printf('%.6e', time_us), raw
        ]) AS statement
    FROM incoming
),
identified AS (
    -- A file may truly hold the same timing twice, so repeats are numbered.
    SELECT
        position,
        md5(
            statement || row_number() OVER (PARTITION BY load_id, statement ORDER BY line, position)
        )::UUID AS row_id
    FROM described
),
stored AS (
    -- A row can only repeat one of its own date, or, if it states none, one that states none.
    SELECT row_id FROM measurements
    WHERE date BETWEEN $first AND $last AND date IN (SELECT date FROM incoming)
    UNION ALL
    SELECT row_id FROM measurements WHERE $has_undated AND (date_assumed OR date IS NULL)
    UNION ALL
    SELECT row_id FROM taken
)
SELECT min(position) AS position, row_id
FROM identified ANTI JOIN stored USING (row_id)
GROUP BY row_id
ORDER BY 1
