-- The regression check's tables, which tilewright/warehouse/regressions/ fills.

-- One row per series and tick. A tick is a day in microseconds, plus one for each earlier version
-- on that day. A subject is a hash of the device with an instance, or with a problem.
CREATE TABLE series_points (
    target VARCHAR,
    device VARCHAR,
    method VARCHAR,
    subject UBIGINT,
    tick BIGINT,
    version VARCHAR,
    time_us DOUBLE,  -- null ends a problem's series
    muted BOOLEAN,  -- true if the other kind of series (instance or problem) reports this point
    anchor DOUBLE,  -- the logarithm of the long-term baseline, against which drift is measured
    anchor_start BIGINT,  -- the tick at which the level that it belongs to began
    leader UBIGINT  -- for a problem: the subject of its fastest instance
);

-- One row per change to an event, so that the check can restart from any day. SeriesEvent in
-- events.py explains the columns.
CREATE TABLE series_events (
    target VARCHAR,
    device VARCHAR,
    kind VARCHAR,
    subject UBIGINT,
    method VARCHAR,
    raised BIGINT,
    as_of BIGINT,
    state VARCHAR,
    onset BIGINT,
    row_id VARCHAR,
    version VARCHAR,
    last_good BIGINT,
    last_good_version VARCHAR,
    baseline DOUBLE,
    sizes DOUBLE[],
    bar DOUBLE,
    good_points BIGINT,
    recovered BIGINT,
    muted BOOLEAN,
    gradual BOOLEAN,
    members UBIGINT[],
    member_baselines DOUBLE[],
    spread DOUBLE,
    family VARCHAR
);

-- One row per measurement that raised an event.
CREATE TABLE series_rows AS
SELECT
    row_id, NULL::BIGINT AS raised, target, device, measured_at, cu_count, host, op, family, dtype,
    layout, m, n, k, batch, problem, config, tile_m, tile_n, tile_k, split_k, error, dims, tags
FROM measurements LIMIT 0;
