-- Merges the measurements in `batch` into the summaries of the same instances and versions.
CREATE OR REPLACE TEMP TABLE arrived AS
SELECT
    instance_key(target, family, problem, config) AS instance_key,
    release_key(
        target, family, variant_key(op, dtype, out_dtype, layout, bias, scaling, tags), version
    ) AS release_key,
    target, version, op, dtype, out_dtype, layout, bias, scaling, m, n, k, batch, dims, tags, problem,
    family, config, tile_m, tile_n, tile_k, split_k, occupancy, programs, flops, bytes_moved, status,
    CASE WHEN status = 'ok' THEN method END AS method,
    status = 'ok' AND disturbed IS TRUE AS disturbed,
    CASE WHEN status = 'ok' THEN [time_us] ELSE [] END AS times_us,
    len(samples_us) AS samples,
    date
FROM batch
WHERE quarantine_reason IS NULL AND branch IS NULL;

-- This is the only scan of the whole history, and it reads only the keys.
CREATE OR REPLACE TEMP TABLE seen AS
SELECT rowid AS position, instance_key, release_key
FROM instance_summaries SEMI JOIN arrived USING (instance_key);

CREATE OR REPLACE TEMP TABLE outdated AS
FROM seen SEMI JOIN arrived USING (instance_key, release_key);

CREATE OR REPLACE TEMP TABLE merged AS
WITH pieces AS (
    SELECT
        instance_key, release_key, status, method, disturbed, times_us, samples, date,
        occupancy, programs, flops, bytes_moved, rowid AS example
    FROM arrived
    UNION ALL
    SELECT
        outdated.instance_key, outdated.release_key,
        status, method, disturbed, times_us, samples, date,
        occupancy, programs, flops, bytes_moved, NULL
    FROM instance_summaries JOIN outdated ON instance_summaries.rowid = position
),
pooled AS (
    SELECT
        instance_key, release_key, status, method, disturbed,
        flatten(list(times_us)) AS times_us,
        sum(samples)::BIGINT AS samples,
        max(COLUMNS(['occupancy', 'programs', 'flops', 'bytes_moved'])),
        max(date) AS date,
        min(example) AS example,
        -- The lowest precedence wins: a wrong answer, then a timing, then a disturbed timing, and
        -- then other failures.
        CASE status WHEN 'wrong' THEN '1' WHEN 'ok' THEN if(disturbed, '3', '2') ELSE status END
            AS precedence
    FROM pieces
    GROUP BY instance_key, release_key, status, method, disturbed
),
instances AS (
    SELECT
        instance_key, release_key,
        min(precedence) AS precedence, min(example) AS example,
        max(COLUMNS(['occupancy', 'programs', 'flops', 'bytes_moved']))
    FROM pooled
    GROUP BY instance_key, release_key
),
retimed AS (
    SELECT instance_key
    FROM (
        SELECT instance_key, release_key FROM seen
        UNION ALL
        SELECT instance_key, release_key FROM instances
    )
    GROUP BY ALL
    HAVING min(release_key) <> max(release_key)
)
SELECT
    arrived.* EXCLUDE (
        status, method, disturbed, times_us, samples, date, occupancy, programs, flops, bytes_moved
    ),
    pooled.status, pooled.method, pooled.disturbed, pooled.times_us, pooled.samples, pooled.date,
    instances.occupancy, instances.programs, instances.flops, instances.bytes_moved,
    key_of([target, family, problem, pooled.method]) AS problem_key,
    arrived.instance_key IN (FROM retimed) AS has_other_versions,
    pooled.precedence = instances.precedence AS prevails,
    list_median(pooled.times_us) AS time_us,  -- one slow day would drag a mean
    len(pooled.times_us) AS timings
FROM pooled
JOIN instances USING (instance_key, release_key)
JOIN arrived ON arrived.rowid = instances.example
ORDER BY target, arrived.release_key, problem_key;  -- sorted rows compress and scan best

DELETE FROM instance_summaries WHERE rowid IN (SELECT position FROM outdated);
INSERT INTO instance_summaries BY NAME FROM merged;
