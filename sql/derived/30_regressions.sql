-- The regression check's tables, which warehouse/regressions/ fills. Raise the number below when
-- its verdicts change, so that every warehouse is judged anew.
-- Logic version 1.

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
    muted BOOLEAN,  -- the other kind of series tells of this point
    leader UBIGINT  -- of a problem: the instance that gave its best time
);

-- One row per change to an event, so that any day can be gone back to. See events.py.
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
    members UBIGINT[],
    member_baselines DOUBLE[],
    spread DOUBLE,
    family VARCHAR
);

-- One row per measurement at which an event was raised.
CREATE TABLE series_rows AS
SELECT
    row_id, NULL::BIGINT AS raised, target, device, measured_at, cu_count, host, op, family, dtype,
    layout, m, n, k, batch, problem, config, tile_m, tile_n, tile_k, split_k, error
FROM measurements LIMIT 0;
