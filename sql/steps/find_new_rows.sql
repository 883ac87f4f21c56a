-- Returns the position and row_id of each row of `incoming` that is neither stored nor in
-- `earlier_batches`. The row_id is stored in the record, so its formula must never change.
-- With $only_shared, only the rows from when device models shared a target count as stored.
WITH described AS (
    SELECT
        position, load_id, line,
        to_json([
            target, CASE WHEN NOT date_assumed THEN date::VARCHAR END, epoch_us(measured_at)::VARCHAR,
            version, host, family, problem, config, status, printf('%.6e', time_us), raw
        ])::VARCHAR || coalesce(branch || ' ', '') AS contents  -- a branch has its own copy of a row
    FROM incoming
),
identified AS (
    -- A file may truly hold the same timing twice, so repeats are numbered.
    SELECT
        position,
        md5(
            contents || row_number() OVER (PARTITION BY load_id, contents ORDER BY line, position)
        )::UUID AS row_id
    FROM described
),
candidates AS NOT MATERIALIZED (
    FROM measurements WHERE schema_version IS NULL OR NOT $only_shared
),
stored AS (
    -- A dated row can only repeat a row of the same date, and an undated row an undated one.
    SELECT row_id FROM candidates
    WHERE date BETWEEN $first AND $last AND date IN (SELECT date FROM incoming)
    UNION ALL
    SELECT row_id FROM candidates WHERE $has_undated AND (date_assumed OR date IS NULL)
    UNION ALL
    SELECT row_id FROM earlier_batches WHERE NOT $only_shared
)
SELECT min(position) AS position, row_id
FROM identified ANTI JOIN stored USING (row_id)
GROUP BY row_id
ORDER BY 1
