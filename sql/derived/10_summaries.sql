-- Summaries of `measurements`, which each load brings up to date (see sql/steps/).
-- Keys are hashes, because grouping by a number is several times quicker than by four strings.
CREATE MACRO key_of(parts) AS md5_number_lower(array_to_string(parts, chr(31)));

CREATE MACRO instance_key(target, family, problem, config) AS
key_of([target, family, problem, config]);

-- A variant is an op with its tags.
CREATE MACRO variant_key(op, dtype, out_dtype, layout, bias, scaling, tags) AS
concat_ws(' ', op, dtype, out_dtype, layout, bias, scaling, tags);

-- A release is one version of a target, family and variant. The newest version is chosen
-- separately for each such group.
CREATE MACRO release_key(target, family, variant, version) AS
key_of([target, family, variant, version]);

-- True for a journal that a run or a replay wrote in the home.
CREATE MACRO is_run_journal(source) AS regexp_matches(source, '/round-[^/]*\.jsonl$');

-- A named problem's sizes and tags are stored as JSON, and those of a built-in op in columns.
CREATE MACRO dims_json(dims, m, n, k, batch) AS
if(m IS NULL, dims, to_json({'m': m, 'n': n, 'k': k, 'batch': batch})::VARCHAR);

CREATE MACRO tags_json(tags, dtype, layout, out_dtype, bias, scaling) AS
if(layout IS NULL, tags, to_json({
    'dtype': dtype, 'layout': layout, 'out_dtype': out_dtype, 'bias': bias, 'scaling': scaling
})::VARCHAR);

-- One row per load and combination of the labels below, with counts. Queries about loads, targets,
-- devices and versions read this instead of `measurements`.
CREATE TABLE load_summaries (
    load_id VARCHAR,
    loaded_at TIMESTAMP,
    source VARCHAR,
    date DATE,
    target VARCHAR,
    arch VARCHAR,
    cu_count BIGINT,
    device VARCHAR,
    method VARCHAR,
    family VARCHAR,
    op VARCHAR,
    variant VARCHAR,
    size_names VARCHAR[],  -- of a named problem, in order
    version VARCHAR,
    release_key UBIGINT,
    branch VARCHAR,
    schema_version INTEGER,
    is_valid BOOLEAN,  -- part of the main history: neither quarantined nor on a branch
    row_count BIGINT,
    timings BIGINT,
    sampled_timings BIGINT,  -- those whose configs Tilewright chose
    quarantined BIGINT,
    -- These three count only timings that were not disturbed.
    problems BIGINT,
    configs BIGINT,
    comparisons BIGINT,  -- the timings beyond the first of each problem
    last_line BIGINT,
    last_timed_at TIMESTAMP  -- for ordering only: an assumed date is moved before all stated ones
);

-- One row per instance, version and status of the main history, and for timings also per method
-- and `disturbed`.
CREATE TABLE instance_summaries (
    instance_key UBIGINT,
    release_key UBIGINT,
    problem_key UBIGINT,  -- shared by the rows that compete to be a best config
    has_other_versions BOOLEAN,  -- when written; so at most one version of an instance lacks it
    prevails BOOLEAN,  -- true if this status decides the instance's outcome at this version

    target VARCHAR,
    version VARCHAR,
    op VARCHAR,
    dtype VARCHAR,
    out_dtype VARCHAR,
    layout VARCHAR,
    bias BOOLEAN,
    scaling VARCHAR,
    dims VARCHAR,
    tags VARCHAR,
    m BIGINT,
    n BIGINT,
    k BIGINT,
    batch BIGINT,
    problem VARCHAR,
    flops DOUBLE,
    bytes_moved DOUBLE,
    family VARCHAR,
    config VARCHAR,
    tile_m BIGINT,
    tile_n BIGINT,
    tile_k BIGINT,
    split_k BIGINT,
    occupancy BIGINT,
    programs BIGINT,

    status VARCHAR,
    method VARCHAR,
    disturbed BOOLEAN,
    times_us DOUBLE[],
    time_us DOUBLE,
    timings BIGINT,
    samples BIGINT,
    date DATE
);
