-- Adds the counts of the measurements in `added` to `load_summaries`.
INSERT INTO load_summaries BY NAME
SELECT *, release_key(target, family, variant, version) AS release_key
FROM (
    SELECT
        load_id, loaded_at, source, date, target, arch, cu_count, device, method,
        family, op, version, branch, schema_version,
        variant_key(op, dtype, out_dtype, layout, bias, scaling, tags) AS variant,
        json_keys(dims) AS size_names,
        quarantine_reason IS NULL AND branch IS NULL AS is_valid,
        count(*) AS row_count,
        count(*) FILTER (status = 'ok' AND quarantine_reason IS NULL) AS timings,
        -- Only our runner states `disturbed`, so that also marks a plan that was carried by hand.
        count(*) FILTER (
            status = 'ok' AND quarantine_reason IS NULL
            AND (disturbed IS NOT NULL OR is_run_journal(source))
        ) AS sampled_timings,
        count(quarantine_reason) AS quarantined,
        count(DISTINCT hash(problem)) FILTER (is_clean) AS problems,
        count(DISTINCT hash(config)) FILTER (is_clean) AS configs,
        count(*) FILTER (is_clean) - problems AS comparisons,
        max(line) AS last_line,
        max(coalesce(measured_at, date - to_years(if(date_assumed, 1000, 0)))) AS last_timed_at
    FROM (SELECT *, status = 'ok' AND disturbed IS NOT TRUE AS is_clean FROM added)
    GROUP BY ALL
)
ORDER BY load_id
