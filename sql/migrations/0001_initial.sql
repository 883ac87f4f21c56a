-- One row per row of every load: timings, failures and quarantined rows alike.
CREATE TABLE measurements (
    row_id UUID NOT NULL,  -- a hash of the row's contents, so that nothing is stored twice
    load_id VARCHAR NOT NULL,
    loaded_at TIMESTAMP NOT NULL,
    source VARCHAR NOT NULL,
    line BIGINT,

    date DATE,
    date_assumed BOOLEAN,
    measured_at TIMESTAMP,
    target VARCHAR,
    arch VARCHAR,
    cu_count BIGINT,
    device VARCHAR,
    host VARCHAR,
    driver VARCHAR,
    compiler VARCHAR,
    version VARCHAR,

    problem VARCHAR,
    op VARCHAR,
    dtype VARCHAR,
    out_dtype VARCHAR,
    layout VARCHAR,
    bias BOOLEAN,
    scaling VARCHAR,
    m BIGINT,
    n BIGINT,
    k BIGINT,
    batch BIGINT,
    flops DOUBLE,
    bytes_moved DOUBLE,

    family VARCHAR,
    config VARCHAR,
    tile_m BIGINT,
    tile_n BIGINT,
    tile_k BIGINT,
    split_k BIGINT,
    occupancy BIGINT,

    status VARCHAR,
    error VARCHAR,
    time_us DOUBLE,
    samples_us DOUBLE[],
    method VARCHAR,
    rel_error DOUBLE,
    notes VARCHAR,

    quarantine_reason VARCHAR,
    raw VARCHAR  -- for a quarantined row: the original row, as JSON
);

-- One row per verdict on a policy. A family uses its latest policy that is not `rejected`.
CREATE TABLE policies (
    trained_at TIMESTAMP NOT NULL,
    target VARCHAR NOT NULL,
    op VARCHAR NOT NULL,
    family VARCHAR NOT NULL,
    policy_id VARCHAR NOT NULL,
    verdict VARCHAR NOT NULL,
    reason VARCHAR NOT NULL,
    document VARCHAR NOT NULL  -- the policies with their data and scores, in JSON
);

-- One row per problem of a user's own suite, each time that its contents change.
CREATE TABLE suite_weights (
    recorded_at TIMESTAMP NOT NULL,
    target VARCHAR NOT NULL,
    suite VARCHAR NOT NULL,
    problem VARCHAR NOT NULL,
    weight DOUBLE NOT NULL
);
