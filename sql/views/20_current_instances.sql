-- Its views name their tables with main., which a client that attaches the file needs.
CREATE SCHEMA IF NOT EXISTS internal;

-- Version names have no order, so the newest is the one that was timed last.
CREATE OR REPLACE VIEW internal.all_releases AS
WITH sizes AS (
    SELECT
        target, family, variant, version, release_key,
        max(last_timed_at) AS last_timed_at, max(loaded_at) AS loaded_at,
        sum(row_count) >= 1000 AS is_large,
        sum(problems) AS problems, max(configs) AS configs, sum(comparisons) AS comparisons
    FROM main.load_summaries
    WHERE is_valid
    GROUP BY target, family, variant, version, release_key
)
SELECT
    target, family, variant, release_key,
    row_number() OVER newer - 1 AS age,
    -- A version stays in use until newer ones tell about as much. Many rows are not enough: they
    -- may all be of one config, or of a few problems.
    (
        max(problems) FILTER (is_large) OVER newer >= least(problems / 2, 200)
        AND max(configs) FILTER (is_large) OVER newer >= least(configs / 2, 100)
        AND max(comparisons) FILTER (is_large) OVER newer >= least(comparisons / 2, 500)
    ) IS NOT TRUE AS in_use
FROM sizes
WINDOW newer AS (
    PARTITION BY target, family, variant
    ORDER BY last_timed_at DESC, loaded_at DESC, version DESC
    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
);

COMMENT ON VIEW internal.all_releases IS 'One row per target, family, variant and version.';

CREATE OR REPLACE VIEW internal.releases AS
SELECT
    release_key, age,
    count(*) OVER (PARTITION BY target, family, variant) > 1 AS is_filled_in
FROM internal.all_releases
WHERE in_use;

COMMENT ON VIEW internal.releases IS 'One row per target, family, variant and version in use.';

CREATE OR REPLACE VIEW internal.retimed AS
WITH filled_in AS (FROM internal.releases WHERE is_filled_in),
retimed AS (
    SELECT instance_key, arg_min(release_key, age) AS newest_release_key
    FROM main.instance_summaries JOIN filled_in USING (release_key)
    WHERE instance_key IN (
        SELECT instance_key FROM main.instance_summaries SEMI JOIN filled_in USING (release_key)
        WHERE has_other_versions
    )
    GROUP BY ALL
)
-- The planner assumes that an unnested list is short. Otherwise it would hash all the summaries.
SELECT unnest(list(retimed), recursive := true) FROM retimed;

COMMENT ON VIEW internal.retimed IS 'One row per instance that several versions in use have timed.';

CREATE OR REPLACE VIEW current_instances AS
SELECT
    target, op, family, dtype, layout, m, n, k, batch, problem,
    config, tile_m, tile_n, tile_k, split_k, version, age, occupancy,
    status, method, disturbed, time_us, timings, samples, flops, bytes_moved, date,
    dims_json(dims, m, n, k, batch) AS dims,
    tags_json(tags, dtype, layout, out_dtype, bias, scaling) AS tags,
    programs
FROM instance_summaries
LEFT JOIN internal.retimed USING (instance_key)
JOIN internal.releases USING (release_key)
WHERE prevails AND release_key = coalesce(newest_release_key, release_key);

COMMENT ON VIEW current_instances IS
'One row per target, instance and method, at the newest version that timed it. Training reads this.';
